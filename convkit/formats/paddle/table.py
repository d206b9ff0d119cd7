"""Each op's arguments, and how the two formats spell them. `signatures` parses this.

A line is `names: tensors | attributes > results`.

names       `add<elementwise_add` has another name in the legacy format, and `shape64<` has none.
            `topk<<top_k` is a legacy form alone; its tensors are in the order of the op's main line.
tensors     `filter:W` is in the legacy slot W; the slot defaults to the name, capitalised.
            `*` is a list, `?` may be absent, and a leading `!` does not affect inference.
attributes  `axis:dim@AxisTensor,AxisList*=0` is `dim` in the legacy format, unless one of those slots
            holds it; the default follows `=`. They are in the order of Paddle's own function.
            A leading `$` is an operand in PIR, `~` is legacy only, and `!` does not affect inference.
results     The legacy slots, in PIR's order; `Out` if left out.
"""

_UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 logsigmoid "
    "reciprocal relu rsqrt sigmoid sign silu sin sinh softsign square sqrt tan tanh tanh_shrink trunc logical_not "
    "bitwise_not assign share_data isnan<isnan_v2 isinf<isinf_v2 isfinite<isfinite_v2 mean_all<mean"
)
_BINARY = "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bmm dot"
_ALIGNED = (
    "add<elementwise_add subtract<elementwise_sub multiply<elementwise_mul divide<elementwise_div elementwise_pow "
    "floor_divide<elementwise_floordiv remainder<elementwise_mod maximum<elementwise_max minimum<elementwise_min "
    "equal not_equal less_than less_equal greater_than greater_equal"
)
_AXES = "axis:dim@AxisTensor,AxisTensorList*=[]"
_SHAPE = "$shape@ShapeTensor,ShapeTensorList*=[]"
_BOUNDS = "$starts@StartsTensor,StartsTensorList*=[] $ends@EndsTensor,EndsTensorList*=[]"
_REGION = f"{_BOUNDS} $steps@StepsTensorList*=[] axes=[] decrease_axes=[] none_axes=[]"
_PADDING = "padding_algorithm='EXPLICIT'"
_WINDOW_2D, _WINDOW_3D = "strides=[1,1] paddings=[0,0]", "strides=[1,1,1] paddings=[0,0,0]"
_POOL = f"pooling_type='max' global_pooling=False adaptive=False {_PADDING}"
_WITH_INDEX = "global_pooling=False adaptive=False ceil_mode=False > Out Mask"
_LAYOUT = "data_format:data_layout='NCHW'"
_TRANSPOSED_2D = (
    f"x:Input filter | {_WINDOW_2D} output_padding=[] $output_size=[] {_PADDING} groups=1 dilations=[1,1] "
    "data_format='NCHW' > Output"
)
_QUANTIZE = (
    "x scale zero_point:ZeroPoint !in_accum:InAccum? !in_state:InState? | quant_axis=0 bit_length=8 qmin=-128 "
    "qmax=127 round_type=0 is_test=True only_observer=False > Y"
)


def _interpolation(names: str, method: str, scale: str = "[]") -> str:
    return (
        f"{names}: x out_size:OutSize? size_tensor:SizeTensor*? scale_tensor:Scale? | {_LAYOUT} out_d=-1 out_h=-1 "
        f"out_w=-1 scale={scale} !interp_method='{method}' align_corners=True align_mode=1"
    )


LINES = [
    *(f"{names}: x" for names in _UNARY.split()),
    *(f"{names}: x y" for names in _BINARY.split()),
    *(f"{names}: x y | ~axis=-1" for names in _ALIGNED.split()),
    *(
        _interpolation(f"{method}_interp<{method}_interp_v2", method)
        for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
    ),
    *(_interpolation(f"{m}_interp_v1<<{m}_interp", m, "0.0") for m in ("nearest", "bilinear")),
    *f"""
atan2: x:X1 y:X2
scale: x | $scale@ScaleTensor=1.0 bias@BiasTensor=0.0 bias_after_scale=True
increment: x | value:step=1.0
pow: x | y:factor@FactorTensor=1.0
clip: x | $min@Min=0.0 $max@Max=0.0
round: x | decimals=0
cast: x | dtype:out_dtype='float32'
add_n<sum: inputs:X*
where: condition x y
masked_fill<: x mask value
lerp: x y weight
fmax<elementwise_fmax: x y
fmin<elementwise_fmin: x y
isclose<: x y | $rtol=1e-5 $atol=1e-8 equal_nan=False
logit: x | eps=1e-6
maxout: x | groups=1 axis=1
rrelu: x | lower=0.125 upper=0.3333333333333333 is_test=False > Out Noise
cumprod: x | dim=0 exclusive=False reverse=False
kthvalue: x | k=1 axis=-1 keepdim=False > Out Indices
searchsorted: sorted_sequence:SortedSequence values | !out_int32=False right=False
broadcast_tensors: input:X* > Out*
diag<diag_v2: x | offset=0 padding_value=0.0
diagonal: x:Input | offset=0 axis1=0 axis2=1
trace: x:Input | offset=0 axis1=0 axis2=1
crop<crop_tensor: x | $shape@Shape,ShapeTensor*=[] $offsets@Offsets,OffsetsTensor*=[]
index_add: x index add_value:AddValue | axis=0
nms: x:Boxes | threshold:iou_threshold=1.0 > KeepBoxesIdxs
lrn<<lrn: x | n=5 k=2.0 alpha=0.0001 beta=0.75 data_format='AnyLayout' > Out
print: x:In | !first_n=-1 !message='' !summarize=20 !print_tensor_name=True !print_tensor_type=True \
    !print_tensor_shape=True !print_tensor_layout=True !print_tensor_lod=True !print_phase='BOTH' !is_forward=True
assign_out<: x !output
dropout: x !seed_tensor:Seed? | $p:dropout_prob=0.5 is_test=False mode:dropout_implementation='downgrade_in_infer' \
    !seed=0 !fix_seed=False > Out Mask
relu6: x | ~threshold=6.0
swish: x | ~beta=1.0
hardswish<hard_swish: x | ~threshold=6.0 ~scale=6.0 ~offset=3.0
hardsigmoid<hard_sigmoid: x | slope=0.2 offset=0.5
hardtanh<brelu: x | t_min=0.0 t_max=24.0
hardshrink<hard_shrink: x | threshold=0.5
softshrink: x | threshold:lambda=0.5
leaky_relu: x | negative_slope:alpha=0.02
elu: x | alpha=1.0
celu: x | alpha=1.0
selu: x | scale=1.0507009873554805 alpha=1.6732632423543772
gelu: x | approximate=False
mish: x | lambda:threshold=20.0
softplus: x | beta=1.0 threshold=20.0
stanh: x | scale_a=0.67 scale_b=1.7159
thresholded_relu: x | threshold=1.0 value=0.0
prelu: x alpha | data_format='NCHW' mode='all'
softmax: x | axis=-1
log_softmax: x | axis=-1
cross_entropy_with_softmax<softmax_with_cross_entropy: input:Logits label | soft_label=False use_softmax=True \
    !numeric_stable_mode=True ignore_index=-100 axis=-1 > Softmax Loss
nll_loss: input:X label weight? | ignore_index=-100 reduction='mean' > Out Total_weight
huber_loss: input:X label:Y | delta=1.0 > Out Residual
bce_loss: input:X label
matmul<matmul_v2: x y | transpose_x:trans_x=False transpose_y:trans_y=False
matmul_v1<<matmul: x y | transpose_x:transpose_X=False transpose_y:transpose_Y=False alpha=1.0
mul<<mul: x y | x_num_col_dims=1 y_num_col_dims=1
mv: x vec
addmm: input x y | beta:Beta=1.0 alpha:Alpha=1.0
linear_v2<: input weight bias | transpose_weight=False
einsum: x:Operands* | equation='' > Out InnerCache* XShape*
sum<reduce_sum: x | ${_AXES} !dtype:out_dtype=None keepdim:keep_dim=False
mean<reduce_mean: x | ${_AXES} keepdim:keep_dim=False
max<reduce_max: x | ${_AXES} keepdim:keep_dim=False
min<reduce_min: x | ${_AXES} keepdim:keep_dim=False
amax<reduce_amax: x | {_AXES} keepdim:keep_dim=False
amin<reduce_amin: x | {_AXES} keepdim:keep_dim=False
prod<reduce_prod: x | ${_AXES} keepdim:keep_dim=False !reduce_all=False
all<reduce_all: x | {_AXES} keepdim:keep_dim=False
any<reduce_any: x | {_AXES} keepdim:keep_dim=False
logsumexp: x | axis=[] keepdim=False !reduce_all=False
frobenius_norm: x | $axis:dim=[] keep_dim=False !reduce_all=False
argmax<arg_max: x | $axis=0 keepdims=False flatten=False dtype='int64'
argmin<arg_min: x | $axis=0 keepdims=False flatten=False dtype='int64'
cumsum: x | $axis=-1 flatten=False exclusive=False reverse=False
p_norm: x | porder=2.0 axis=-1 !epsilon=1e-12 keepdim=False asvector=False
dist: x y | p=2.0
norm: x | axis=1 epsilon=1e-10 !is_test=False > Out Norm
topk<top_k_v2: x | $k@K=1 axis=-1 largest=True !sorted=True > Out Indices
topk<<top_k: x | k@K=1 > Out Indices
argsort: x | axis=-1 descending=False !stable=False > Out Indices
unique: x | !return_index=True !return_inverse=True !return_counts=True axis=[] dtype='int64' is_sorted=False \
    > Out Indices Index Counts
full<fill_constant: | shape@ShapeTensor,ShapeTensorList*=[] value@ValueTensor=0.0 dtype='float32' !place=None
full_with_tensor<: value | $shape=[] dtype='float32'
full_int_array<: | value=[] dtype='int64' !place=None
full_like<fill_any_like: x | $value=0.0 !dtype=None !place=None
full_like<<fill_zeros_like: x
full_batch_size_like<fill_constant_batch_size_like: input | shape=[] dtype='float32' value=0.0 input_dim_idx=0 \
    output_dim_idx=0 !place=None
assign_value: | shape=[] dtype='float32' values=[] !place=None
empty: | {_SHAPE} dtype='float32' !place=None
eye: | $num_rows=1 $num_columns=-1 dtype='float32' !place=None
arange<range: start end step | !dtype='float32' !place=None
range_v2<: start end step | !dtype='float32' !place=None
linspace: start stop number:Num | dtype='float32' !place=None
gaussian<gaussian_random: | {_SHAPE} mean=0.0 std=1.0 seed=0 dtype='float32' !place=None
uniform<uniform_random: | {_SHAPE} dtype='float32' $min=-1.0 $max=1.0 seed=0 !place=None
multinomial: x | $num_samples=1 replacement=False
one_hot<one_hot_v2: x | $num_classes:depth@depth_tensor=-1
meshgrid: inputs:X* > Out*
tril<: x | diagonal=0
triu<: x | diagonal=0
tril_triu: x | diagonal=0 lower=False
sequence_mask: x | $max_len:maxlen@MaxLenTensor=-1 out_dtype='int64' > Y
shape: input
shape64<: input
numel<size: x:Input
reshape<reshape2,reshape: x | $shape@ShapeTensor*,Shape=[] > Out XShape
flatten<flatten_contiguous_range: x | start_axis=1 stop_axis=1 > Out XShape
flatten2<<flatten2,flatten: x | axis=1 > Out XShape
squeeze<squeeze2,squeeze: x | $axis:axes=[] > Out XShape
unsqueeze<unsqueeze2,unsqueeze: x | $axis:axes@AxesTensorList*,AxesTensor=[] > Out XShape
transpose<transpose2,transpose: x | perm:axis=[] > Out XShape
expand<expand_v2: x | $shape@Shape,expand_shapes_tensor*=[]
expand_as<expand_as_v2: x y? | target_shape=[]
tile: x | $repeat_times@RepeatTimes,repeat_times_tensor*=[]
expand_v1<<expand: x | repeat_times:expand_times@ExpandTimes,expand_times_tensor*=[]
concat: x* | $axis@AxisTensor=0
stack: x* | axis=0 > Y
split: x | $sections@SectionsTensorList*=[] $axis@AxisTensor=0 ~num=0 > Out*
split_with_num<: x | num=1 $axis=0 > Out*
unbind: input:X | axis=0 > Out*
unstack: x | axis=0 !num=0 > Y*
partial_concat: x* | start_index=0 length=-1
partial_sum: x* | start_index=0 length=-1
flip: x | axis=[]
roll: x | $shifts@ShiftsTensor=[] axis=[]
repeat_interleave: x | repeats:Repeats@RepeatsTensor=0 axis:dim=0 !output_size=-1
repeat_interleave_with_tensor_index<: x repeats | axis=0 !output_size=-1
pad: x | paddings=[] $pad_value=0.0
pad3d: x | $paddings@Paddings=[] mode='constant' pad_value:value=0.0 data_format='NCDHW'
pixel_shuffle: x | upscale_factor=1 data_format='NCHW'
pixel_unshuffle: x | downscale_factor=1 data_format='NCHW'
channel_shuffle: x | groups=1 data_format='NCHW'
shuffle_channel: x | group=1
temporal_shift: x | seg_num=1 shift_ratio=0.25 data_format='NCHW'
slice: input | axes=[] {_BOUNDS} !infer_flags=[] decrease_axis=[]
strided_slice: x:Input | axes=[] {_BOUNDS} $strides@StridesTensor,StridesTensorList*=[] ~decrease_axis=[]
set_value: x:Input | {_REGION} shape=[] values@ValueTensor=[]
set_value_with_tensor<: x values | {_REGION}
gather: x index | $axis@Axis=0
gather_nd: x index
index_select: x index | axis:dim=0
index_sample: x index
take_along_axis: arr:Input indices:Index | axis:Axis=0 > Result
put_along_axis: arr:Input indices:Index values:Value | axis:Axis=0 reduce:Reduce='assign' \
    include_self:Include_self=True > Result
scatter: x index:Ids updates | overwrite=True
scatter_nd_add: x index updates
index_put: x:x indices:indices* value:value | accumulate=False > out
masked_select: x mask > Y
nonzero<where_index: condition
embedding<lookup_table_v2: x:Ids weight:W | padding_idx=-1 !sparse:is_sparse=False
lookup_table<<lookup_table: ids weight:W | padding_idx=-1
conv2d: input filter | {_WINDOW_2D} {_PADDING} dilations=[1,1] groups=1 data_format='NCHW' > Output
depthwise_conv2d: input filter | {_WINDOW_2D} {_PADDING} groups=1 dilations=[1,1] data_format='NCHW' > Output
conv3d: input filter | {_WINDOW_3D} {_PADDING} groups=1 dilations=[1,1,1] data_format='NCDHW' > Output
conv2d_transpose: {_TRANSPOSED_2D}
depthwise_conv2d_transpose: {_TRANSPOSED_2D}
conv3d_transpose: x:Input filter | {_WINDOW_3D} output_padding=[] output_size=[] {_PADDING} groups=1 \
    dilations=[1,1,1] data_format='NCHW' > Output
deformable_conv<deformable_conv,deformable_conv_v1: x:Input offset filter mask? | {_WINDOW_2D} dilations=[1,1] \
    deformable_groups=1 groups=1 !im2col_step=1 > Output
unfold: x | kernel_sizes=[1,1] strides=[1,1] paddings=[0,0,0,0] dilations=[1,1] > Y
pool2d: x | $kernel_size:ksize=[1,1] {_WINDOW_2D} ceil_mode=False exclusive=True data_format='NCHW' {_POOL}
pool3d: x | kernel_size:ksize=[1,1,1] {_WINDOW_3D} ceil_mode=False exclusive=True data_format='NCDHW' {_POOL}
max_pool2d_with_index: x | kernel_size:ksize=[1,1] {_WINDOW_2D} {_WITH_INDEX}
max_pool3d_with_index: x | kernel_size:ksize=[1,1,1] {_WINDOW_3D} {_WITH_INDEX}
batch_norm<batch_norm,sync_batch_norm: x mean variance scale? bias? | is_test=True !momentum=0.9 epsilon=1e-5 \
    {_LAYOUT} use_global_stats=False trainable_statistics=False > Y MeanOut VarianceOut SavedMean SavedVariance
layer_norm: x scale? bias? | epsilon=1e-5 begin_norm_axis=1 > Y Mean Variance
group_norm: x scale? bias? | epsilon=1e-5 groups=1 {_LAYOUT} > Y Mean Variance
instance_norm: x scale? bias? | epsilon=1e-5 > Y SavedMean SavedVariance
affine_channel: x scale bias | data_layout='AnyLayout'
grid_sample<grid_sampler: x grid | mode='bilinear' padding_mode='zeros' align_corners=True > Output
rnn: x:Input pre_state:PreState* weight_list:WeightList* sequence_length:SequenceLength? !dropout_state_in? | \
    dropout_prob=0.0 is_bidirec=False !input_size=10 hidden_size=100 num_layers=1 mode='RNN_TANH' !seed=0 \
    is_test=False > Out DropoutState State* Reserve
roi_align: x boxes:ROIs boxes_num:RoisNum? | pooled_height=1 pooled_width=1 spatial_scale=1.0 sampling_ratio=-1 \
    aligned=False
yolo_box: x img_size:ImgSize | anchors=[] class_num=1 conf_thresh=0.01 downsample_ratio=32 clip_bbox=True \
    scale_x_y=1.0 iou_aware=False iou_aware_factor=0.5 > Boxes Scores
multiclass_nms3: bboxes:BBoxes scores rois_num:RoisNum? | score_threshold=0.0 nms_top_k=-1 keep_top_k=-1 \
    nms_threshold=0.3 normalized=True nms_eta=1.0 background_label=0 > Out Index NmsRoisNum
matrix_nms: bboxes:BBoxes scores | score_threshold=0.0 nms_top_k=-1 keep_top_k=-1 post_threshold=0.0 \
    use_gaussian=False gaussian_sigma=2.0 background_label=0 normalized=True > Out Index RoisNum
generate_proposals<generate_proposals_v2: scores bbox_deltas:BboxDeltas im_shape:ImShape anchors variances | \
    pre_nms_top_n:pre_nms_topN=6000 post_nms_top_n:post_nms_topN=1000 nms_thresh=0.5 min_size=0.1 eta=1.0 \
    pixel_offset=True > RpnRois RpnRoiProbs RpnRoisNum
distribute_fpn_proposals: fpn_rois:FpnRois rois_num:RoisNum? | min_level=2 max_level=5 refer_level=4 refer_scale=224 \
    pixel_offset=True > MultiFpnRois* MultiLevelRoIsNum* RestoreIndex
prior_box: input image | min_sizes=[] max_sizes=[] aspect_ratios=[] variances=[] flip=True clip=True step_w=0.0 \
    step_h=0.0 offset=0.5 min_max_aspect_ratios_order=False > Boxes Variances
box_coder: prior_box:PriorBox prior_box_var:PriorBoxVar? target_box:TargetBox | code_type='encode_center_size' \
    box_normalized=True axis=0 variance=[] > OutputBox
quantize_linear: {_QUANTIZE}
dequantize_linear: {_QUANTIZE}
fake_quantize_dequantize_abs_max: x | bit_length=8 round_type=1 > Out OutScale
fake_channel_wise_quantize_dequantize_abs_max: x | bit_length=8 round_type=1 quant_axis=0 > Out OutScale
fake_quantize_dequantize_moving_average_abs_max: x in_scale:InScale !in_accum:InAccum? !in_state:InState? | \
    !moving_rate=0.9 bit_length=8 is_test=False round_type=1 > Out
moving_average_abs_max_scale<<moving_average_abs_max_scale: x !in_accum:InAccum? !in_state:InState? | \
    !moving_rate=0.9 !is_test=False > Out
gru<<gru: input h0:H0? weight bias? | activation='tanh' gate_activation='sigmoid' is_reverse=False \
    origin_mode=False > Hidden
lstm<<lstm: input h0:H0? c0:C0? weight bias | use_peepholes=True is_reverse=False gate_activation='sigmoid' \
    cell_activation='tanh' candidate_activation='tanh' > Hidden Cell
crf_decoding<<crf_decoding: emission transition label? length? > ViterbiPath
lod_reset<<lod_reset: x y? | target_lod=[] append=False
sequence_pool<<sequence_pool: x | pooltype='AVERAGE' pad_value=0.0
sequence_softmax<<sequence_softmax: x
sequence_conv<<sequence_conv: x padding_data:PaddingData? filter | context_length:contextLength=3 \
    context_start:contextStart=-1 context_stride:contextStride=1 !padding_trainable:paddingTrainable=False
sequence_expand<<sequence_expand: x y | ref_level=-1
sequence_pad<<sequence_pad: x pad_value:PadValue | padded_length=-1 > Out Length
sequence_unpad<<sequence_unpad: x length
create_array<: | !dtype='float32'
array_write<write_to_array: array:Out x i
array_read<read_from_array: array:X i
array_length<lod_array_length: x
array_to_tensor<tensor_array_to_tensor: x | axis=0 use_stack=False > Out OutIndex
array_pop<: input | index=-1 > ArrayOut Out
slice_array_dense<: input starts
select_input: mask x*
""".strip().splitlines(),
]
