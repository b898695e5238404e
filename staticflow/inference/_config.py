"""Which model a Predictor runs, and how."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from staticflow._engine.backends.cpu.threads.abi import MAX_THREADS
from staticflow._engine.backends.environment import current_backend
from staticflow._engine.formats.files import PathLike
from staticflow._engine.program import builder
from staticflow.inference._kinds import PrecisionType
from staticflow.inference._switches import add_foreign_switches
from staticflow.tensor.arguments import as_int

_FOLDING_PASSES = ("conv_bn_fuse_pass", "conv2d_bn_fuse_pass")
_IPU_FILE_OPTIONS = {
    "ipu_device_num": "num_ipus",
    "ipu_micro_batch_size": "micro_batch_size",
    "ipu_enable_pipelining": "enable_pipelining",
    "ipu_batches_per_step": "batches_per_step",
    "ipu_enable_fp16": "enable_fp16",
    "ipu_replica_num": "replicated_graph_count",
    "ipu_available_memory_proportion": "available_memory_proportion",
    "ipu_enable_half_partial": "enable_half_partial",
    "ipu_enable_model_runtime_executor": "enable_model_runtime_executor",
}


@dataclasses.dataclass
class Choices:
    """What a Predictor reads of its Config, once, when it is made."""

    folder: str = ""
    program: str | bytes = ""
    weights: str | bytes = ""
    threads: int | None = None
    rewrites: bool = True
    folds_batch_norms: bool = True
    uses_ipus: bool = False
    ipu_options: Mapping[str, object] = dataclasses.field(default_factory=dict)


class Config:
    """Names a saved model: by its folder, by its two files, or by its folder and its prefix."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(
        self, prog_file: PathLike | Config | None = None, params_file: PathLike | None = None
    ) -> None:
        self._choices = Choices()
        self._hints = {"mkldnn": True}
        """Those that a program can read back."""
        if isinstance(prog_file, Config):
            self._choices, self._hints = choices_of(prog_file), dict(prog_file._hints)
        elif prog_file is not None:
            self.set_model(prog_file, params_file)

    def set_model(self, prog_file: PathLike, params_file: PathLike | None = None) -> None:
        """Name the model, as the constructor does."""
        first, choices = os.fsdecode(prog_file), self._choices
        if params_file is None:
            choices.folder, choices.program, choices.weights = first, "", ""
        elif os.path.isdir(first):  # Paddle 3 takes a folder and a prefix.
            prefix = os.path.join(first, os.fsdecode(params_file))
            suffix = ".json" if os.path.exists(f"{prefix}.json") else ".pdmodel"
            self.set_model(prefix + suffix, f"{prefix}.pdiparams")
        else:
            choices.folder, choices.program, choices.weights = "", first, os.fsdecode(params_file)

    def set_prog_file(self, x: PathLike) -> None:
        """Name the `.pdmodel` or `.json` file."""
        self._choices.folder, self._choices.program = "", os.fsdecode(x)

    def set_params_file(self, x: PathLike) -> None:
        """Name the file of weights."""
        self._choices.weights = os.fsdecode(x)

    @builder
    def set_model_buffer(
        self,
        prog_buffer: bytes,
        prog_buffer_size: int,
        params_buffer: bytes,
        params_buffer_size: int,
    ) -> None:
        """Give the bytes of the two files, in place of their names."""
        program = _leading_bytes("prog_buffer", prog_buffer, prog_buffer_size)
        weights = _leading_bytes("params_buffer", params_buffer, params_buffer_size)
        self._choices.folder, self._choices.program, self._choices.weights = "", program, weights

    def model_dir(self) -> str:
        return self._choices.folder

    def prog_file(self) -> str:
        return "" if isinstance(self._choices.program, bytes) else self._choices.program

    def params_file(self) -> str:
        return "" if isinstance(self._choices.weights, bytes) else self._choices.weights

    def model_from_memory(self) -> bool:
        return isinstance(self._choices.program, bytes)

    @builder
    def set_cpu_math_library_num_threads(self, cpu_math_library_num_threads: int) -> None:
        """Run on so many threads. By default a Predictor has as many as an Executor."""
        count = as_int("the number of threads", cpu_math_library_num_threads, at_least=1)
        if count > MAX_THREADS:
            raise ValueError(f"the number of threads must be at most {MAX_THREADS}, not {count}")
        self._choices.threads = count

    def cpu_math_library_num_threads(self) -> int:
        return self._choices.threads or getattr(current_backend(), "threads", 1)

    def switch_ir_optim(self, x: bool = True) -> None:
        """Allow the rewrites that round differently: folded norms, Winograd, fused attention."""
        self._choices.rewrites = bool(x)

    def ir_optim(self) -> bool:
        return self._choices.rewrites

    def delete_pass(self, pass_name: str) -> None:
        """`conv_bn_fuse_pass` keeps batch norms apart. Paddle's other passes never run here."""
        if pass_name in _FOLDING_PASSES:
            self._choices.folds_batch_norms = False

    def enable_ipu(
        self,
        ipu_device_num: int = 1,
        ipu_micro_batch_size: int = 1,
        ipu_enable_pipelining: bool = False,
        ipu_batches_per_step: int = 1,
    ) -> None:
        """Run on virtual IPUs, among which the model is cut automatically."""
        self._choices.uses_ipus = True
        self._set_ipu_options(
            num_ipus=ipu_device_num,
            micro_batch_size=ipu_micro_batch_size,
            enable_pipelining=ipu_enable_pipelining,
            batches_per_step=ipu_batches_per_step,
        )

    def set_ipu_config(
        self,
        ipu_enable_fp16: bool = False,
        ipu_replica_num: int = 1,
        ipu_available_memory_proportion: float = 1.0,
        ipu_enable_half_partial: bool = False,
        ipu_enable_model_runtime_executor: bool = False,
    ) -> None:
        """Set these options of the IpuStrategy that `enable_ipu` asks for."""
        self._set_ipu_options(
            enable_fp16=ipu_enable_fp16,
            replicated_graph_count=ipu_replica_num,
            available_memory_proportion=ipu_available_memory_proportion,
            enable_half_partial=ipu_enable_half_partial,
            enable_model_runtime_executor=ipu_enable_model_runtime_executor,
        )

    @builder
    def load_ipu_config(self, config_path: PathLike) -> None:
        """Do `enable_ipu` and `set_ipu_config`, with a line `argument,value` for each argument."""
        options: dict[str, object] = {}
        for line in filter(str.strip, Path(config_path).read_text("utf-8").splitlines()):
            key, _, text = (part.strip() for part in line.partition(","))
            if key not in _IPU_FILE_OPTIONS:
                raise ValueError(f"{config_path} sets {key!r}, none of {list(_IPU_FILE_OPTIONS)}")
            if "enable" in key:
                options[_IPU_FILE_OPTIONS[key]] = text.lower() in ("true", "1")
            else:
                options[_IPU_FILE_OPTIONS[key]] = int(text) if text.isdecimal() else float(text)
        self._choices.uses_ipus = True
        self._set_ipu_options(**options)

    def _set_ipu_options(self, **options: object) -> None:
        self._choices.ipu_options = {**self._choices.ipu_options, **options}

    def enable_mkldnn(self) -> None:
        """A hint for Paddle's kernels, which only `mkldnn_enabled` reads."""
        self._hints["mkldnn"] = True

    def disable_mkldnn(self) -> None:
        """A hint for Paddle's kernels, which only `mkldnn_enabled` reads."""
        self._hints["mkldnn"] = False

    def mkldnn_enabled(self) -> bool:
        return self._hints["mkldnn"]

    enable_onednn, disable_onednn, onednn_enabled = enable_mkldnn, disable_mkldnn, mkldnn_enabled

    def enable_new_ir(self, x: bool = True) -> None:
        """A hint. A model's format is told by its content."""
        self._hints["new_ir"] = bool(x)

    def new_ir_enabled(self) -> bool:
        return self._hints.get("new_ir", False)

    def disable_glog_info(self) -> None:
        """A hint. A Predictor prints nothing."""
        self._hints["quiet"] = True

    def glog_info_disabled(self) -> bool:
        return self._hints.get("quiet", False)

    def switch_use_feed_fetch_ops(self, x: bool = True) -> None:
        """A hint. Handles and lists both work either way."""
        self._hints["feed_ops"] = bool(x)

    def use_feed_fetch_ops_enabled(self) -> bool:
        return self._hints.get("feed_ops", False)

    def switch_specify_input_names(self, x: bool = True) -> None:
        """A hint. Handles go by name, and lists by position."""
        self._hints["input_names"] = bool(x)

    def specify_input_name(self) -> bool:
        return self._hints.get("input_names", False)

    def summary(self) -> str:
        """Return the settings that have an effect, one on each line."""
        rows = {
            "model_dir": self.model_dir(),
            "model_file": self.prog_file(),
            "params_file": self.params_file(),
            "model_from_memory": self.model_from_memory(),
            "cpu_math_thread": self.cpu_math_library_num_threads(),
            "ir_optim": self.ir_optim(),
            **(self._choices.ipu_options if self._choices.uses_ipus else {}),
        }
        return "".join(f"{name:32}{value}\n" for name, value in rows.items() if value != "")


add_foreign_switches(Config)


def choices_of(config: Config) -> Choices:
    if not isinstance(config, Config):
        raise TypeError(f"expected a Config, not {type(config).__name__}")
    return dataclasses.replace(config._choices)


def _leading_bytes(name: str, buffer: bytes | str, size: int) -> bytes:
    data = buffer.encode() if isinstance(buffer, str) else bytes(memoryview(buffer))
    if not 0 <= size <= len(data):
        raise ValueError(f"{name} has {len(data)} bytes, not {size}")
    return data[:size]
