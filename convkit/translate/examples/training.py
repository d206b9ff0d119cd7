"""Examples of what training code calls. Most of them run inside one of the `frames`."""

from typing import Any

from convkit.mapping.examples import call, literal, tensor
from convkit.translate.examples.samples import ROWS, SHARES, VECTOR

_SEQUENCES = [tensor(3, 2), tensor(1, 2)]

ROWS_BY_NAME: dict[str, Any] = {
    "optim.SGD": call(lr=0.1, momentum=0.9, inputs=[VECTOR]),
    """optim.Adam optim.AdamW optim.Adamax optim.RAdam optim.NAdam optim.RMSprop optim.Adagrad
    optim.Adadelta""": call(lr=0.1, inputs=[VECTOR]),
    "optim.LBFGS": call(max_iter=4, inputs=[VECTOR]),
    "lr_scheduler.StepLR lr_scheduler.CosineAnnealingLR lr_scheduler.CosineAnnealingWarmRestarts": call(3),
    "lr_scheduler.MultiStepLR": call([2, 5]),
    "lr_scheduler.ExponentialLR lr_scheduler.LinearLR lr_scheduler.ConstantLR": call(0.5),
    "lr_scheduler.PolynomialLR": call(5, 2.0),
    "lr_scheduler.OneCycleLR": call(2.0, 8),
    "lr_scheduler.CyclicLR": call(0.1, 1.0, 2),
    "lr_scheduler.ReduceLROnPlateau": call(factor=0.5, patience=1),
    """init.uniform_ init.normal_ init.trunc_normal_ init.xavier_uniform_ init.xavier_normal_ init.kaiming_uniform_
    init.kaiming_normal_ init.orthogonal_ init.ones_ init.zeros_ init.eye_
    init._calculate_fan_in_and_fan_out""": call(ROWS),
    "init.constant_": call(ROWS, 7),
    "init.sparse_": call(ROWS, 0.5),
    "init.dirac_": call(tensor(2, 2, 3)),
    "init.calculate_gain": call("leaky_relu", 0.2),
    "init._calculate_correct_fan": call(ROWS, "fan_in"),
    "utils.clip_grad_norm_ utils.clip_grad_norm utils.clip_grad_value_": call(1.0, inputs=[VECTOR]),
    "utils.parameters_to_vector": call([ROWS, VECTOR]),
    "utils._single utils._pair utils._triple utils._ntuple": call(3),
    "rnn.pad_sequence rnn.pack_sequence": call(_SEQUENCES),
    "rnn.pack_padded_sequence rnn.unpad_sequence": call(tensor(3, 2, 2), literal([3, 1], "int64")),
    "rnn.PackedSequence": call(ROWS, literal([2, 1], "int64")),
    "data.DataLoader": call(batch_size=2, inputs=[ROWS]),
    "data.default_collate data.default_convert": call([(VECTOR, 1), (VECTOR, 2)]),
    "data.SequentialSampler data.RandomSampler data.SubsetRandomSampler": call([3, 5, 7, 9, 11, 13, 15]),
    "data.WeightedRandomSampler": call([0.1, 0.5, 0.4], 12),
    "data.BatchSampler": call([0, 1, 2, 3, 4, 5], 2, False),
    "data.DistributedSampler distributed.DistributedSampler": call([0, 1, 2, 3, 4], 2, 1, shuffle=False),
    "distributions.Normal": call(VECTOR, 2.0, inputs=[VECTOR]),
    "distributions.Categorical distributions.Bernoulli": call(SHARES, inputs=[literal([[1], [0], [1]])]),
    "torchvision.utils.make_grid": call(tensor(2, 1, 2, 2), padding=1),
}
