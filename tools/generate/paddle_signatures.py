"""Record, in the dialect's signatures.json, what Paddle expects of each op type.

Run `python tools/generate/paddle_signatures.py PYTHON` after adding an op. PYTHON is an interpreter
that has paddlepaddle 2.6.2.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parents[2] / "staticflow/_engine/formats/dialect/signatures.json"
TYPES = "INT FLOAT STRING INTS FLOATS STRINGS BOOL BOOLS BLOCK LONG BLOCKS LONGS FLOAT64S"
TYPES += " VAR VARS FLOAT64 SCALAR SCALARS"
LABELS = {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "with_quant_attr"}
KERNEL = re.compile(r"data_type\[(?:::paddle::platform::)?(\w+?)(?:_t)?\].*PLAIN")
DTYPES = {"float": "float32", "double": "float64", "int": "int32", "short": "int16"}


def ask_paddle(op_types: list[str]) -> dict[str, list | None]:
    """Give inputs, outputs, kernels' dtypes, and attributes' types and defaults.

    A type that ends in "*" also admits a variable.
    """
    from paddle.base import core, framework

    protos = framework.OpProtoHolder.instance().op_proto_map
    kernels = core._get_all_register_op_kernels()
    table = dict.fromkeys(op_types)
    for op_type in protos.keys() & table.keys():
        proto, defaults = protos[op_type], core.get_op_attrs_default_value(op_type.encode())
        slots = [" ".join(x.name for x in side) for side in (proto.inputs, proto.outputs)]
        found = filter(None, map(KERNEL.search, kernels.get(op_type, ())))
        dtypes = {DTYPES.get(x[1], x[1]) for x in found} - {"bfloat16", "pstring"}
        attrs = {
            x.name: [TYPES.split()[x.type] + "*" * x.support_tensor]
            + ([defaults[x.name]] if x.name in defaults else [])
            for x in proto.attrs
            if x.name not in LABELS
        }
        table[op_type] = [*slots, " ".join(sorted(dtypes)), attrs]
    return table


def record(python: str) -> None:
    from staticflow._engine import ops
    from staticflow._engine.compiler.tracing.tracer import RULES
    from staticflow._engine.formats.dialect.import_rules import IMPORT_RULES

    op_types = sorted({*ops.op_types(), *RULES, *IMPORT_RULES})
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    answer = subprocess.check_output([python, __file__, "--ask", *op_types], env=environment)
    lines = [f"{json.dumps(name)}: {json.dumps(x)}" for name, x in json.loads(answer).items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1] == "--ask":
        print(json.dumps(ask_paddle(sys.argv[2:])))
    else:
        record(sys.argv[1])
