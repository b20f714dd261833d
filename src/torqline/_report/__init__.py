"""Results for people: tables, the plot style and the HTML page. Each job draws its own report with them."""
