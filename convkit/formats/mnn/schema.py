"""The part of MNN's FlatBuffer layout that we write: field order, types and enum values.

The wheel has no bindings. These numbers are fixed by `schema/default/*.fbs` in MNN's source.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

PREFIX = "mnn."
MAX_RANK = 9


def _enum(scalar: str, names: str) -> tuple[str, dict[str, int]]:
    """Names count up from 0, or from the last `NAME=number`."""
    values, number = {}, 0
    for word in names.split():
        name, _, given = word.partition("=")
        values[name] = number = int(given or number)
        number += 1
    return scalar, values


ENUMS = {
    "Format": _enum("byte", "NCHW NHWC NC4HW4"),
    "DataType": _enum("int", "DT_FLOAT=1 DT_INT32=3 DT_UINT8 DT_INT8=6 DT_BOOL=10 DT_HALF=19"),
    "Source": _enum("byte", "ONNX=3"),
    "PadMode": _enum("byte", "CAFFE VALID SAME"),
    "PoolType": _enum("byte", "MAXPOOL AVEPOOL"),
    "CountType": _enum("byte", "DEFAULT INCLUDE_PADDING EXCLUDE_PADDING"),
    "Coordinates": _enum("byte", "NotSet AlignCorners HalfPixels PytorchHalfPixels Asymmetric"),
    "Reduce": _enum("byte", "SUM MEAN=3 MAXIMUM MINIMUM PROD"),
    "Binary": _enum(
        "int",
        "ADD SUB MUL POW=6 REALDIV MINIMUM MAXIMUM GREATER GREATER_EQUAL LESS FLOORDIV SquaredDifference EQUAL "
        "LESS_EQUAL FLOORMOD MOD=19 ATAN2 LOGICALOR NOTEQUAL BITWISE_AND BITWISE_OR BITWISE_XOR LOGICALXOR "
        "LEFTSHIFT RIGHTSHIFT",
    ),
    "Unary": _enum(
        "int",
        "ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P BNLL ACOSH SINH "
        "ASINH ATANH SIGN ROUND COSH ERF ERFC ERFINV EXPM1 SIGMOID TANH HARDSWISH GELU GELU_STANDARD SILU",
    ),
}

# Each table lists its fields in slot order, as name:type. A dash is a slot that we never write.
_TABLES = {
    "Net": "bizCode:string - extraInfo:ExtraInfo oplists:[Op] outputName:[string] - sourceType:Source "
    "tensorName:[string] - - subgraphs:[SubGraphProto]",
    "ExtraInfo": "- - version:string",
    "SubGraphProto": "name:string inputs:[int] outputs:[int] tensors:[string] nodes:[Op]",
    "Op": "inputIndexes:[int] main_type:ubyte main:union name:string outputIndexes:[int] type:int "
    "defaultDimentionFormat:Format",
    "StringVec": "data:[string]",
    "TensorDescribe": "blob:Blob index:int",
    "View": "offset:int stride:[int]",
    "RegionCommand": "op:Op steps:[int] size:[int] indexes:[int] view:[View] - iterIndexes:[int]",
    "LoopParam": "tensorNumber:int outputIndexes:[int] inputIndexes:[int] extraTensorInfos:[TensorDescribe] "
    "parallel:bool loopNumber:int commands:[RegionCommand]",
    "Convolution2DCommon": "padX:int padY:int kernelX:int kernelY:int strideX:int strideY:int dilateX:int "
    "dilateY:int padMode:PadMode group:int outputCount:int inputCount:int relu:bool relu6:bool",
    "IDSTQuan": "buffer:[ubyte] alpha:[float] type:int - quantScale:float - - aMaxOrBits:int aMin:int readType:int - "
    "shapeInt32:bool",
    "ArgMax": "outMaxVal:int topK:int axis:int",
    "Axis": "axis:int",
    "BinaryOp": "opType:Binary T:DataType activationType:int",
    "Blob": "dims:[int] dataFormat:Format dataType:DataType uint8s:[ubyte] - int32s:[int] - float32s:[float]",
    "CastParam": "srcT:DataType dstT:DataType",
    "Convolution2D": "common:Convolution2DCommon weight:[float] bias:[float] quanParameter:IDSTQuan",
    "CumSum": "exclusive:bool reverse:bool",
    "Extra": "type:string",
    "IfParam": "then_graph:string else_graph:string aliases_inputs:[StringVec] aliases_outputs:[StringVec]",
    "Input": "dims:[int] dtype:DataType dformat:Format",
    "Interp": "widthScale:float heightScale:float outputWidth:int outputHeight:int resizeType:int alignCorners:bool "
    "halfPixelCenters:bool - - - ctm:Coordinates",
    "LayerNorm": "axis:[int] epsilon:float gamma:[float] beta:[float] group:int - useRMSNorm:bool",
    "MatMul": "- transposeA:bool transposeB:bool",
    "Permute": "dims:[int]",
    "Pool": "padX:int padY:int isGlobal:bool kernelX:int kernelY:int strideX:int strideY:int type:PoolType "
    "padType:PadMode - ceilModel:bool pads:[int] countType:CountType",
    "PRelu": "slopeCount:int slope:[float]",
    "RandomUniform": "seed:int seed2:int type:DataType low:float high:float",
    "ReductionParam": "operation:Reduce dim:[int] - keepDims:bool",
    "Relu": "slope:float",
    "Relu6": "minValue:float maxValue:float",
    "Reshape": "dims:[int] dimType:Format",
    "Scale": "channels:int scaleData:[float] biasData:[float]",
    "SqueezeParam": "squeezeDims:[int]",
    "StridedSliceParam": "- - - - - - - fromType:int",
    "TensorArray": "dynamic_size:bool identical_element_shapes:bool element_shape:[int] T:DataType axis:int "
    "keepdims:bool new_axis:bool",
    "TensorConvertInfo": "source:Format dest:Format",
    "TopKV2": "- sorted:bool largest:bool",
    "UnaryOp": "opType:Unary T:DataType",
    "WhileParam": "- body_graph:string",
}

PARAMETERS = _enum(
    "ubyte",
    "ArgMax=2 Axis=4 BinaryOp=6 Blob CastParam Convolution2D Input=21 Interp MatMul=25 Permute=29 Pool=31 PRelu "
    "ReductionParam=50 Relu Relu6 Reshape=55 Scale=58 SqueezeParam=64 StridedSliceParam TensorConvertInfo "
    "TopKV2=68 UnaryOp=70 Extra=78 WhileParam=85 IfParam RandomUniform LayerNorm TensorArray "
    "LoopParam=92 CumSum=94",
)[1]
"""The tag of each table in the union of op parameters."""

OPS: dict[str, tuple[int, str]] = {
    "ArgMax": (2, "ArgMax"),
    "ArgMin": (130, "ArgMax"),
    "BinaryOp": (7, "BinaryOp"),
    "BroadcastTo": (120, ""),
    "Cast": (9, "CastParam"),
    "Concat": (10, "Axis"),
    "Const": (11, "Blob"),
    "ConvertTensor": (129, "TensorConvertInfo"),
    "Convolution": (12, "Convolution2D"),
    "ConvolutionDepthwise": (13, "Convolution2D"),
    "CumProd": (150, "Axis"),
    "CumSum": (148, "CumSum"),
    "Deconvolution": (17, "Convolution2D"),
    "GatherV2": (31, "Axis"),
    "Identity": (262, ""),
    "If": (601, "IfParam"),
    "Input": (34, "Input"),
    "Interp": (35, "Interp"),
    "LayerNorm": (603, "LayerNorm"),
    "MatMul": (39, "MatMul"),
    "NonMaxSuppressionV2": (42, ""),
    "Padding": (45, ""),
    "Permute": (46, "Permute"),
    "Pooling": (47, "Pool"),
    "PReLU": (49, "PRelu"),
    "RandomUniform": (132, "RandomUniform"),
    "Range": (65, ""),
    "Reduction": (68, "ReductionParam"),
    "ReLU": (69, "Relu"),
    "ReLU6": (70, "Relu6"),
    "Reshape": (73, "Reshape"),
    "RunCount": (600, "LoopParam"),  # the name is ours: to MNN, it is a While with another table
    "Scale": (77, "Scale"),
    "ScatterNd": (118, "BinaryOp"),
    "Select": (257, ""),
    "Shape": (80, ""),
    "Size": (82, ""),
    "Softmax": (85, "Axis"),
    "Squeeze": (90, "SqueezeParam"),
    "StridedSlice": (91, "StridedSliceParam"),
    "TanH": (95, ""),
    "TensorArray": (133, "TensorArray"),
    "TensorArrayConcat": (140, "TensorArray"),
    "TensorArrayErase": (146, "TensorArray"),
    "TensorArrayInsert": (145, "TensorArray"),
    "TensorArrayRead": (135, "TensorArray"),
    "TensorArraySize": (134, "TensorArray"),
    "TensorArraySplit": (139, "TensorArray"),
    "Tile": (98, ""),
    "TopKV2": (99, "TopKV2"),
    "TrainableParam": (266, "Blob"),
    "UnaryOp": (101, "UnaryOp"),
    "Unsqueeze": (107, "SqueezeParam"),
    "Where": (103, "Extra"),  # without the table, its result is padded with garbage to the input's size
    "While": (600, "WhileParam"),
}
"""Each op's number, and the table that holds its attributes."""


@dataclass(frozen=True)
class Field:
    """A table's field. `kind` is a scalar, `string`, `union`, an enum or a table."""

    slot: int
    kind: str
    vector: bool


@cache
def fields(table: str) -> dict[str, Field]:
    """The fields that we can write, by name."""
    words = [word.partition(":") for word in _TABLES[table].split()]
    return {name: Field(slot, kind.strip("[]"), "[" in kind) for slot, (name, _, kind) in enumerate(words) if kind}


@cache
def attributes(op: str) -> dict[str, Field]:
    """What a node of `op` may carry. A convolution's nested `common` table is flattened."""
    table = OPS[op][1]
    if table == "Convolution2D":
        return fields("Convolution2DCommon") | {name: fields(table)[name] for name in ("weight", "bias")}
    return fields(table) if table else {}
