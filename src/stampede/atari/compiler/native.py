"""From LLVM IR to machine code for this processor, and from machine code to functions that can be called."""

import ctypes
import functools
import os
from typing import Any

import llvmlite.binding as llvm

_PASSES = "simplify_cfg", "instruction_combine", "jump_threading", "dead_store_elimination", "simplify_cfg"


@functools.cache
def host() -> tuple[str, str, str]:
    """The system, the processor and its features."""
    # LLVM cannot load Windows' own kind of object file into a running process.
    triple = llvm.get_process_triple() + ("-elf" if os.name == "nt" else "")
    return triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine(triple: str, processor: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(processor, features, opt=1, reloc="pic", codemodel="small")


def assemble(ir: str) -> bytes:
    """A few passes give all the speed that the whole pipeline would, in a fraction of the time."""
    machine = _machine(*host())
    module = llvm.parse_assembly(ir)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return bytes(machine.emit_object(module))


class Library:
    """Machine code in this process. Its addresses are good for as long as it lives."""

    def __init__(self, code: bytes) -> None:
        # llvmlite's memory manager keeps code and tables within reach of each other.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(*host()), use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))

    def function(self, symbol: str, arguments: int) -> Any:
        """An exported function, which gets a record's address before its own arguments. It runs without the GIL."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (1 + arguments))(self.address(symbol))
