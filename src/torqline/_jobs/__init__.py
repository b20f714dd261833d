"""What users do with a robot. Each job has one folder, with its report in it."""
