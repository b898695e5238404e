from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Plan(_message.Message):
    __slots__ = ("strategy", "slots", "tasks", "ipus", "origins", "tensors", "random_key", "program")
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    IPUS_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    RANDOM_KEY_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    strategy: str
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    ipus: _containers.RepeatedCompositeFieldContainer[Ipu]
    origins: _containers.RepeatedCompositeFieldContainer[Origin]
    tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
    random_key: int
    program: Program
    def __init__(self, strategy: _Optional[str] = ..., slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., ipus: _Optional[_Iterable[_Union[Ipu, _Mapping]]] = ..., origins: _Optional[_Iterable[_Union[Origin, _Mapping]]] = ..., tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., random_key: _Optional[int] = ..., program: _Optional[_Union[Program, _Mapping]] = ...) -> None: ...

class Type(_message.Message):
    __slots__ = ("dtype", "shape")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("type", "crc32")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    type: Type
    crc32: int
    def __init__(self, type: _Optional[_Union[Type, _Mapping]] = ..., crc32: _Optional[int] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("kind", "name", "type", "tensor", "is_parameter", "declared_dtype")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FEED: _ClassVar[Slot.Kind]
        KEY: _ClassVar[Slot.Kind]
        COUNTER: _ClassVar[Slot.Kind]
        FETCH: _ClassVar[Slot.Kind]
        LATE_FETCH: _ClassVar[Slot.Kind]
        STATE: _ClassVar[Slot.Kind]
        CARRY: _ClassVar[Slot.Kind]
        SWITCH: _ClassVar[Slot.Kind]
    FEED: Slot.Kind
    KEY: Slot.Kind
    COUNTER: Slot.Kind
    FETCH: Slot.Kind
    LATE_FETCH: Slot.Kind
    STATE: Slot.Kind
    CARRY: Slot.Kind
    SWITCH: Slot.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    IS_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    DECLARED_DTYPE_FIELD_NUMBER: _ClassVar[int]
    kind: Slot.Kind
    name: str
    type: Type
    tensor: int
    is_parameter: bool
    declared_dtype: str
    def __init__(self, kind: _Optional[_Union[Slot.Kind, str]] = ..., name: _Optional[str] = ..., type: _Optional[_Union[Type, _Mapping]] = ..., tensor: _Optional[int] = ..., is_parameter: _Optional[bool] = ..., declared_dtype: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("work", "stage", "ipu", "graph", "sources", "destinations")
    class Work(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FORWARD: _ClassVar[Task.Work]
        TURNAROUND: _ClassVar[Task.Work]
        BACKWARD: _ClassVar[Task.Work]
        PREPARE: _ClassVar[Task.Work]
        UPDATE: _ClassVar[Task.Work]
        WEIGHT_GRADIENT: _ClassVar[Task.Work]
    FORWARD: Task.Work
    TURNAROUND: Task.Work
    BACKWARD: Task.Work
    PREPARE: Task.Work
    UPDATE: Task.Work
    WEIGHT_GRADIENT: Task.Work
    class Source(_message.Message):
        __slots__ = ("slot", "task", "output")
        SLOT_FIELD_NUMBER: _ClassVar[int]
        TASK_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        slot: int
        task: int
        output: int
        def __init__(self, slot: _Optional[int] = ..., task: _Optional[int] = ..., output: _Optional[int] = ...) -> None: ...
    class Destination(_message.Message):
        __slots__ = ("slot",)
        SLOT_FIELD_NUMBER: _ClassVar[int]
        slot: int
        def __init__(self, slot: _Optional[int] = ...) -> None: ...
    WORK_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    IPU_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    DESTINATIONS_FIELD_NUMBER: _ClassVar[int]
    work: Task.Work
    stage: int
    ipu: int
    graph: Graph
    sources: _containers.RepeatedCompositeFieldContainer[Task.Source]
    destinations: _containers.RepeatedCompositeFieldContainer[Task.Destination]
    def __init__(self, work: _Optional[_Union[Task.Work, str]] = ..., stage: _Optional[int] = ..., ipu: _Optional[int] = ..., graph: _Optional[_Union[Graph, _Mapping]] = ..., sources: _Optional[_Iterable[_Union[Task.Source, _Mapping]]] = ..., destinations: _Optional[_Iterable[_Union[Task.Destination, _Mapping]]] = ...) -> None: ...

class Ipu(_message.Message):
    __slots__ = ("number", "runs", "all_reduces")
    class Run(_message.Message):
        __slots__ = ("task", "micro_batch")
        TASK_FIELD_NUMBER: _ClassVar[int]
        MICRO_BATCH_FIELD_NUMBER: _ClassVar[int]
        task: int
        micro_batch: int
        def __init__(self, task: _Optional[int] = ..., micro_batch: _Optional[int] = ...) -> None: ...
    class AllReduce(_message.Message):
        __slots__ = ("slots",)
        SLOTS_FIELD_NUMBER: _ClassVar[int]
        slots: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, slots: _Optional[_Iterable[int]] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    ALL_REDUCES_FIELD_NUMBER: _ClassVar[int]
    number: int
    runs: _containers.RepeatedCompositeFieldContainer[Ipu.Run]
    all_reduces: _containers.RepeatedCompositeFieldContainer[Ipu.AllReduce]
    def __init__(self, number: _Optional[int] = ..., runs: _Optional[_Iterable[_Union[Ipu.Run, _Mapping]]] = ..., all_reduces: _Optional[_Iterable[_Union[Ipu.AllReduce, _Mapping]]] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ("inputs", "nodes", "outputs")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Type]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Type, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[int]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("primitive", "attributes", "operands", "origin")
    PRIMITIVE_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    primitive: str
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    operands: _containers.RepeatedScalarFieldContainer[int]
    origin: int
    def __init__(self, primitive: _Optional[str] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ..., operands: _Optional[_Iterable[int]] = ..., origin: _Optional[int] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("flag", "integer", "real", "text", "raw", "dtype", "items", "graph", "tensor", "list", "large_integer")
    class Items(_message.Message):
        __slots__ = ("items",)
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        items: _containers.RepeatedCompositeFieldContainer[Attribute]
        def __init__(self, items: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    LARGE_INTEGER_FIELD_NUMBER: _ClassVar[int]
    flag: bool
    integer: int
    real: float
    text: str
    raw: bytes
    dtype: str
    items: Attribute.Items
    graph: Graph
    tensor: int
    list: Attribute.Items
    large_integer: int
    def __init__(self, flag: _Optional[bool] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., raw: _Optional[bytes] = ..., dtype: _Optional[str] = ..., items: _Optional[_Union[Attribute.Items, _Mapping]] = ..., graph: _Optional[_Union[Graph, _Mapping]] = ..., tensor: _Optional[int] = ..., list: _Optional[_Union[Attribute.Items, _Mapping]] = ..., large_integer: _Optional[int] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("op", "source", "position", "stage", "phase")
    class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FORWARD: _ClassVar[Origin.Phase]
        BACKWARD: _ClassVar[Origin.Phase]
        UPDATE: _ClassVar[Origin.Phase]
    FORWARD: Origin.Phase
    BACKWARD: Origin.Phase
    UPDATE: Origin.Phase
    OP_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    op: str
    source: str
    position: int
    stage: int
    phase: Origin.Phase
    def __init__(self, op: _Optional[str] = ..., source: _Optional[str] = ..., position: _Optional[int] = ..., stage: _Optional[int] = ..., phase: _Optional[_Union[Origin.Phase, str]] = ...) -> None: ...

class Program(_message.Message):
    __slots__ = ("blocks", "inputs", "fetches")
    class Input(_message.Message):
        __slots__ = ("name", "shape")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    FETCHES_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    inputs: _containers.RepeatedCompositeFieldContainer[Program.Input]
    fetches: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[Program.Input, _Mapping]]] = ..., fetches: _Optional[_Iterable[str]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("parent", "variables", "ops")
    PARENT_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    parent: int
    variables: _containers.RepeatedCompositeFieldContainer[Variable]
    ops: _containers.RepeatedCompositeFieldContainer[Op]
    def __init__(self, parent: _Optional[int] = ..., variables: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., ops: _Optional[_Iterable[_Union[Op, _Mapping]]] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("name", "dtype", "shape", "is_data", "is_persistable", "is_parameter", "is_array", "stops_gradient", "tensor")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    IS_DATA_FIELD_NUMBER: _ClassVar[int]
    IS_PERSISTABLE_FIELD_NUMBER: _ClassVar[int]
    IS_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    IS_ARRAY_FIELD_NUMBER: _ClassVar[int]
    STOPS_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    is_data: bool
    is_persistable: bool
    is_parameter: bool
    is_array: bool
    stops_gradient: bool
    tensor: int
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., is_data: _Optional[bool] = ..., is_persistable: _Optional[bool] = ..., is_parameter: _Optional[bool] = ..., is_array: _Optional[bool] = ..., stops_gradient: _Optional[bool] = ..., tensor: _Optional[int] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ("type", "inputs", "outputs", "attributes", "source")
    class Operands(_message.Message):
        __slots__ = ("slot", "variables")
        SLOT_FIELD_NUMBER: _ClassVar[int]
        VARIABLES_FIELD_NUMBER: _ClassVar[int]
        slot: str
        variables: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, slot: _Optional[str] = ..., variables: _Optional[_Iterable[str]] = ...) -> None: ...
    class Setting(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: Attribute
        def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    type: str
    inputs: _containers.RepeatedCompositeFieldContainer[Op.Operands]
    outputs: _containers.RepeatedCompositeFieldContainer[Op.Operands]
    attributes: _containers.RepeatedCompositeFieldContainer[Op.Setting]
    source: str
    def __init__(self, type: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Op.Operands, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Op.Operands, _Mapping]]] = ..., attributes: _Optional[_Iterable[_Union[Op.Setting, _Mapping]]] = ..., source: _Optional[str] = ...) -> None: ...
