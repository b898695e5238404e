"""How Paddle 2.6 spells each op of Paddle 3."""

from __future__ import annotations

from typing import NamedTuple


class Spelling(NamedTuple):
    op_type: str
    operands: list[str]
    """What each operand becomes; if empty, the inputs of the op in their order."""
    renamed: dict[str, str]


_UNCHANGED = """
abs accuracy acos acosh affine_channel asin asinh assign atan atan2 atanh bce_loss bernoulli
bitwise_and bitwise_not bitwise_or bitwise_xor bmm box_coder broadcast_tensors ceil celu
channel_shuffle cholesky clip_by_norm conv2d conv3d conv3d_transpose cos cosh cummax cummin cumprod
depthwise_conv2d diag_embed diagonal digamma dist dot einsum elementwise_pow elu equal equal_all erf
erfinv exp expm1 flip floor fold gather_nd gelu greater_equal greater_than gumbel_softmax huber_loss
identity_loss index_add index_put index_sample instance_norm inverse is_empty kldiv_loss kron
kthvalue label_smooth layer_norm lerp less_equal less_than lgamma log log10 log1p log2 log_loss
log_softmax logcumsumexp logical_and logical_not logical_or logical_xor logit logsigmoid logsumexp
masked_select matrix_nms matrix_power maxout meshgrid mode multi_dot multiclass_nms3 multiplex mv
nll_loss norm not_equal p_norm pixel_shuffle pixel_unshuffle polygamma prelu prior_box randperm
reciprocal relu relu6 roi_align round rrelu rsqrt scatter scatter_nd_add searchsorted selu shape
share_data sigmoid sigmoid_cross_entropy_with_logits sign silu sin sinh softmax softplus softsign
solve sqrt square squared_l2_norm stack stanh swish tan tanh tanh_shrink thresholded_relu trace
trunc unbind unfold unique unique_consecutive unpool3d unstack warpctc where yolo_box
"""

# After the two names come the operands: an input, an attribute, "-" for one that plays no part, or
# "attribute/Input" for one that is the attribute if it is constant. "a=b" renames an attribute.
_CHANGED = """
add                         elementwise_add
add_n                       sum
addmm                       addmm alpha=Alpha beta=Beta
affine_grid                 affine_grid Theta output_shape
all                         reduce_all axis=dim keepdim=keep_dim
allclose                    allclose Input Other rtol atol
amax                        reduce_amax axis=dim keepdim=keep_dim
amin                        reduce_amin axis=dim keepdim=keep_dim
any                         reduce_any axis=dim keepdim=keep_dim
arange                      range
argmax                      arg_max X axis
argmin                      arg_min X axis
argsort                     argsort stable=-
array_length                lod_array_length
array_read                  read_from_array
array_to_tensor             tensor_array_to_tensor
array_write                 write_to_array - X I
assign_out                  assign X -
assign_value                assign_value -
batch_norm                  batch_norm X Mean Variance Scale Bias data_format=data_layout
bicubic_interp              bicubic_interp_v2 data_format=data_layout
bilinear                    bilinear_tensor_product
bilinear_interp             bilinear_interp_v2 data_format=data_layout
bincount                    bincount X Weights minlength
cast                        cast dtype=out_dtype
clip                        clip X min/Min max/Max
concat                      concat X axis
conv2d_transpose            conv2d_transpose Input Filter output_size
crop                        crop_tensor X shape offsets
cross                       cross axis=dim
cross_entropy_with_softmax  softmax_with_cross_entropy
cumsum                      cumsum X axis
depthwise_conv2d_transpose  depthwise_conv2d_transpose Input Filter output_size
det                         determinant
diag                        diag_v2
divide                      elementwise_div
dropout                     dropout X Seed dropout_prob p=dropout_prob mode=dropout_implementation
embedding                   lookup_table_v2 sparse=-
empty                       fill_constant shape
empty_like                  fill_any_like
expand                      expand_v2 X shape
expand_as                   expand_as_v2
eye                         eye num_rows num_columns
flatten                     flatten_contiguous_range
floor_divide                elementwise_floordiv
fmax                        elementwise_fmax
fmin                        elementwise_fmin
frobenius_norm              frobenius_norm X dim axis=dim
full                        fill_constant -
full_batch_size_like        fill_constant_batch_size_like
full_int_array              assign_value value=values
full_like                   fill_any_like X value
full_with_tensor            fill_constant value/ValueTensor shape
gather                      gather X Index axis
gaussian                    gaussian_random shape
grid_sample                 grid_sampler
group_norm                  group_norm data_format=data_layout
hardshrink                  hard_shrink
hardsigmoid                 hard_sigmoid
hardswish                   hard_swish
hardtanh                    brelu
heaviside                   elementwise_heaviside
histogram                   histogram X Weight
increment                   increment value=step
index_select                index_select axis=dim
isclose                     isclose Input Other rtol atol
isfinite                    isfinite_v2
isinf                       isinf_v2
isnan                       isnan_v2
leaky_relu                  leaky_relu negative_slope=alpha
linear_interp               linear_interp_v2 data_format=data_layout
linspace                    linspace
matmul                      matmul_v2 transpose_x=trans_x transpose_y=trans_y
max                         reduce_max X dim keepdim=keep_dim
max_pool2d_with_index       max_pool2d_with_index kernel_size=ksize
max_pool3d_with_index       max_pool3d_with_index kernel_size=ksize
maximum                     elementwise_max
mean                        reduce_mean X dim axis=dim keepdim=keep_dim
mean_all                    mean
memcpy                      assign dst_place_type=-
min                         reduce_min X dim keepdim=keep_dim
minimum                     elementwise_min
mish                        mish lambda=threshold
multinomial                 multinomial X num_samples
multiply                    elementwise_mul
nearest_interp              nearest_interp_v2 data_format=data_layout
nms                         nms threshold=iou_threshold
nonzero                     where_index
numel                       size
one_hot                     one_hot_v2 X depth
pad                         pad X pad_value
pad3d                       pad3d X paddings pad_value=value
pool2d                      pool2d X ksize
pool3d                      pool3d kernel_size=ksize
pow                         pow y=factor
prod                        reduce_prod X dim keepdim=keep_dim
put_along_axis              put_along_axis axis=Axis reduce=Reduce include_self=Include_self
randint                     randint shape
remainder                   elementwise_mod
repeat_interleave           repeat_interleave repeats=Repeats axis=dim output_size=-
repeat_interleave_with_tensor_index  repeat_interleave axis=dim output_size=-
reshape                     reshape2 X shape
rnn                         rnn Input PreState WeightList SequenceLength -
roll                        roll X shifts
scale                       scale X scale/ScaleTensor
sequence_mask               sequence_mask X maxlen/MaxLenTensor
set_value                   set_value Input starts ends steps
set_value_with_tensor       set_value Input ValueTensor starts ends steps
slice                       slice Input starts ends
slogdet                     slogdeterminant
softshrink                  softshrink threshold=lambda
split                       split X sections axis
split_with_num              split X axis
squeeze                     squeeze2 X axes
strided_slice               strided_slice Input starts ends strides
subtract                    elementwise_sub
sum                         reduce_sum X dim dtype=out_dtype keepdim=keep_dim
take_along_axis             take_along_axis axis=Axis
tile                        tile X repeat_times
topk                        top_k_v2 X k
transpose                   transpose2 perm=axis
tril                        tril_triu
trilinear_interp            trilinear_interp_v2 data_format=data_layout
triu                        tril_triu
uniform                     uniform_random shape min max
unpool                      unpool X Indices output_size padding=paddings
unsqueeze                   unsqueeze2 X axes
"""


def _parsed(op_type: str, *words: str) -> Spelling:
    renamed = dict(word.split("=") for word in words if "=" in word)
    return Spelling(op_type, [word for word in words if "=" not in word], renamed)


SPELLINGS = {name: _parsed(name) for name in _UNCHANGED.split()} | {
    name: _parsed(*words) for name, *words in map(str.split, _CHANGED.strip().splitlines())
}
