; The way from Python into any kernel: a METH_FASTCALL | METH_KEYWORDS function.
;
; `self` is a `Native` of entry.py, which also builds the descriptor and fills in each $$name.
; The entry takes exact ndarrays of the kernel's dtype, C-contiguous and aligned: all of one row, or all with the
; same number of rows. Anything else, and any fault, goes to the fallback with the same arguments.

%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; refs, type, data, nd, dims, strides, base, dtype, flags

define internal ptr @data_if_plain(ptr %object, ptr %dtype, i32 %flags, i64 %rank, ptr %shape) #0 {
start:
  %type.at = getelementptr %Array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, $ndarray
  br i1 %is_array, label %array, label %no
array:
  %dtype.at = getelementptr %Array, ptr %object, i64 0, i32 7
  %own_dtype = load ptr, ptr %dtype.at
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 8
  %own_flags = load i32, ptr %flags.at
  %rank.at = getelementptr %Array, ptr %object, i64 0, i32 3
  %rank32 = load i32, ptr %rank.at
  %own_rank = sext i32 %rank32 to i64
  %dims.at = getelementptr %Array, ptr %object, i64 0, i32 4
  %dims = load ptr, ptr %dims.at
  %masked = and i32 %own_flags, %flags
  %same_dtype = icmp eq ptr %own_dtype, %dtype
  %same_flags = icmp eq i32 %masked, %flags
  %same_rank = icmp eq i64 %own_rank, %rank
  %both = and i1 %same_dtype, %same_flags
  %all = and i1 %both, %same_rank
  br i1 %all, label %axes, label %no
axes:
  %axis = phi i64 [0, %array], [%next, %compare]
  %finished = icmp eq i64 %axis, %rank
  br i1 %finished, label %yes, label %compare
compare:
  %own.at = getelementptr i64, ptr %dims, i64 %axis
  %wanted.at = getelementptr i64, ptr %shape, i64 %axis
  %own = load i64, ptr %own.at
  %wanted = load i64, ptr %wanted.at
  %next = add i64 %axis, 1
  %same = icmp eq i64 %own, %wanted
  br i1 %same, label %axes, label %no
yes:
  %data.at = getelementptr %Array, ptr %object, i64 0, i32 2
  %data = load ptr, ptr %data.at
  ret ptr %data
no:
  ret ptr null
}

%Shape = type { i64, i64, i64, i64 } ; the rank of one row, and its axes
%Code = type { ptr, ptr, i64 } ; kernel, table, fewest rows
%Descriptor = type { [2 x %Code], i64, i64, i64, i64, ptr, ptr, [$most x i64], [$most x %Shape] }

define ptr @entry(ptr %self, ptr %arguments, i64 %count, ptr %keywords) #0 {
start:
  %pointers = alloca [$most x ptr]
  %results = alloca [$most x ptr]
  %shape = alloca [4 x i64]
  %holder = call ptr $PyTuple_GetItem(ptr %self, i64 0)
  %d.at = getelementptr %Array, ptr %holder, i64 0, i32 2
  %d = load ptr, ptr %d.at
  %inputs.at = getelementptr %Descriptor, ptr %d, i64 0, i32 1
  %inputs = load i64, ptr %inputs.at
  %arrays.at = getelementptr %Descriptor, ptr %d, i64 0, i32 2
  %arrays = load i64, ptr %arrays.at
  %dtype.at = getelementptr %Descriptor, ptr %d, i64 0, i32 5
  %dtype = load ptr, ptr %dtype.at
  %tuple.at = getelementptr %Descriptor, ptr %d, i64 0, i32 6
  %tuple_type = load ptr, ptr %tuple.at
  %steps = getelementptr %Descriptor, ptr %d, i64 0, i32 7
  %one_result = icmp eq ptr %tuple_type, null
  %right_count = icmp eq i64 %count, %inputs
  br i1 %right_count, label %any_keywords, label %fallback

any_keywords:
  %has_out = icmp ne ptr %keywords, null
  br i1 %has_out, label %count_keywords, label %first_input
count_keywords:
  %keyword_count = call i64 $PyTuple_Size(ptr %keywords)
  %one_keyword = icmp eq i64 %keyword_count, 1
  %may_be_out = and i1 %one_keyword, %one_result
  br i1 %may_be_out, label %name_keyword, label %fallback
name_keyword:
  %keyword = call ptr $PyTuple_GetItem(ptr %keywords, i64 0)
  %allowed = call ptr $PyTuple_GetItem(ptr %self, i64 2)
  %is_out = icmp eq ptr %keyword, %allowed
  br i1 %is_out, label %first_input, label %fallback

; The first input says how many rows there are.
first_input:
  %first = load ptr, ptr %arguments
  %type.at = getelementptr %Array, ptr %first, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, $ndarray
  br i1 %is_array, label %first_rank, label %fallback
first_rank:
  %rank.at = getelementptr %Array, ptr %first, i64 0, i32 3
  %first_nd = load i32, ptr %rank.at
  %batched = icmp eq i32 %first_nd, 2
  br i1 %batched, label %count_rows, label %choose
count_rows:
  %dims.at = getelementptr %Array, ptr %first, i64 0, i32 4
  %dims = load ptr, ptr %dims.at
  %stated_rows = load i64, ptr %dims
  %most.at = getelementptr %Descriptor, ptr %d, i64 0, i32 3
  %most_rows = load i64, ptr %most.at
  %less_one = sub i64 %stated_rows, 1
  %in_range = icmp ult i64 %less_one, %most_rows
  br i1 %in_range, label %choose, label %fallback
choose:
  %rows = phi i64 [1, %first_rank], [%stated_rows, %count_rows]
  %width.at = getelementptr %Descriptor, ptr %d, i64 0, i32 0, i64 1, i32 2
  %width = load i64, ptr %width.at
  %wide = icmp uge i64 %rows, %width
  %which = zext i1 %wide to i64
  %kernel.at = getelementptr %Descriptor, ptr %d, i64 0, i32 0, i64 %which, i32 0
  %kernel = load atomic ptr, ptr %kernel.at acquire, align 8
  %table.at = getelementptr %Descriptor, ptr %d, i64 0, i32 0, i64 %which, i32 1
  %table = load ptr, ptr %table.at
  %leading = zext i1 %batched to i64
  %skipped = xor i64 %leading, 1
  %wanted = getelementptr i64, ptr %shape, i64 %skipped
  %row_shape = getelementptr i64, ptr %shape, i64 1
  store i64 %rows, ptr %shape
  %compiled = icmp ne ptr %kernel, null
  br i1 %compiled, label %array, label %fallback

; Checks each array that was given, and makes each that was not.
array:
  %i = phi i64 [0, %choose], [%i.next, %keep]
  %own_rank.at = getelementptr %Descriptor, ptr %d, i64 0, i32 8, i64 %i, i32 0
  %own_rank = load i64, ptr %own_rank.at
  %rank = add i64 %own_rank, %leading
  %axes.at = getelementptr i64, ptr %own_rank.at, i64 1
  call void @llvm.memcpy.p0.p0.i64(ptr %row_shape, ptr %axes.at, i64 24, i1 false)
  %is_input = icmp ult i64 %i, %inputs
  %is_given = or i1 %is_input, %has_out
  br i1 %is_given, label %given, label %make
given:
  %argument.at = getelementptr ptr, ptr %arguments, i64 %i
  %argument = load ptr, ptr %argument.at
  %flags = select i1 %is_input, i32 $readable, i32 $writeable
  %given_data = call ptr @data_if_plain(ptr %argument, ptr %dtype, i32 %flags, i64 %rank, ptr %wanted)
  %plain = icmp ne ptr %given_data, null
  br i1 %plain, label %keep, label %fallback
make:
  call void $Py_IncRef(ptr %dtype)
  %rank32 = trunc i64 %rank to i32
  %made = call ptr $PyArray_NewFromDescr(ptr $ndarray, ptr %dtype, i32 %rank32, ptr %wanted, ptr null, ptr null, i32 0, ptr null)
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %drop, label %made_one
made_one:
  %made_data.at = getelementptr %Array, ptr %made, i64 0, i32 2
  %made_data = load ptr, ptr %made_data.at
  br label %keep
keep:
  %object = phi ptr [%argument, %given], [%made, %made_one]
  %data = phi ptr [%given_data, %given], [%made_data, %made_one]
  %result.at = getelementptr ptr, ptr %results, i64 %i
  store ptr %object, ptr %result.at
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer.at
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %arrays
  br i1 %more, label %array, label %checked
checked:
  br i1 %has_out, label %overlap, label %run

; `out` is the last array, and may share no byte with an input.
overlap:
  %j = phi i64 [0, %checked], [%j.next, %apart]
  %out_step.at = getelementptr i64, ptr %steps, i64 %inputs
  %out_step = load i64, ptr %out_step.at
  %out_size = mul i64 %out_step, %rows
  %out_end = getelementptr i8, ptr %data, i64 %out_size
  %in_step.at = getelementptr i64, ptr %steps, i64 %j
  %in_step = load i64, ptr %in_step.at
  %in_size = mul i64 %in_step, %rows
  %in.at = getelementptr ptr, ptr %pointers, i64 %j
  %in = load ptr, ptr %in.at
  %in_end = getelementptr i8, ptr %in, i64 %in_size
  %starts_before = icmp ult ptr %in, %out_end
  %ends_after = icmp ult ptr %data, %in_end
  %overlaps = and i1 %starts_before, %ends_after
  br i1 %overlaps, label %fallback, label %apart
apart:
  %j.next = add i64 %j, 1
  %more_inputs = icmp ult i64 %j.next, %inputs
  br i1 %more_inputs, label %overlap, label %own_out
own_out:
  call void $Py_IncRef(ptr %object)
  br label %run

run:
  %brief.at = getelementptr %Descriptor, ptr %d, i64 0, i32 4
  %brief_rows = load i64, ptr %brief.at
  %brief = icmp ule i64 %rows, %brief_rows
  br i1 %brief, label %with_gil, label %without_gil
with_gil:
  %fault.brief = call double %kernel(ptr %pointers, ptr %steps, ptr %table, i64 0, i64 %rows)
  br label %ran
without_gil:
  %thread = call ptr $PyEval_SaveThread()
  %fault.long = call double %kernel(ptr %pointers, ptr %steps, ptr %table, i64 0, i64 %rows)
  call void $PyEval_RestoreThread(ptr %thread)
  br label %ran
ran:
  %fault = phi double [%fault.brief, %with_gil], [%fault.long, %without_gil]
  %sound = fcmp oeq double %fault, 0.0
  br i1 %sound, label %answer, label %drop
answer:
  br i1 %one_result, label %single, label %several
single:
  %has_axes = icmp ne i64 %rank, 0
  %as_array = or i1 %has_axes, %has_out
  br i1 %as_array, label %return_array, label %return_number
return_array:
  ret ptr %object
return_number:
  %number = call ptr $PyArray_Return(ptr %object)
  ret ptr %number
several:
  %outputs = sub i64 %arrays, %inputs
  %tuple = call ptr $PyType_GenericAlloc(ptr %tuple_type, i64 %outputs)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %drop, label %fill
fill:
  %k = phi i64 [0, %several], [%k.next, %fill]
  %place = add i64 %k, %inputs
  %item.at = getelementptr ptr, ptr %results, i64 %place
  %item = load ptr, ptr %item.at
  %ignored = call i32 $PyTuple_SetItem(ptr %tuple, i64 %k, ptr %item)
  %k.next = add i64 %k, 1
  %more_items = icmp ult i64 %k.next, %outputs
  br i1 %more_items, label %fill, label %return_tuple
return_tuple:
  ret ptr %tuple

; Lets go of the results made so far. After a fault, the fallback explains it; else an exception is already set.
drop:
  %held = phi i64 [%i, %make], [%arrays, %ran], [%arrays, %several]
  %raised = phi i1 [true, %make], [false, %ran], [true, %several]
  br label %drop_next
drop_next:
  %m = phi i64 [%inputs, %drop], [%m.next, %drop_one]
  %any_left = icmp ult i64 %m, %held
  br i1 %any_left, label %drop_one, label %dropped
drop_one:
  %dropped.at = getelementptr ptr, ptr %results, i64 %m
  %unwanted = load ptr, ptr %dropped.at
  call void $Py_DecRef(ptr %unwanted)
  %m.next = add i64 %m, 1
  br label %drop_next
dropped:
  br i1 %raised, label %raise, label %fallback
raise:
  ret ptr null

fallback:
  %general = call ptr $PyTuple_GetItem(ptr %self, i64 1)
  %answered = call ptr $PyObject_Vectorcall(ptr %general, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %answered
}
