"""A software prefetch intrinsic, for kernels that are about to read many rows at random addresses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # read access, maximum locality, data cache
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *options)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, *options])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate_code


# prefetch(array, index) starts loading that element without blocking. An out-of-range `index` is safe.
prefetch: Any = _prefetch
