"""The activations that write to their input."""

from staticflow.nn.functional import activation
from staticflow.tensor.in_place import in_place

__all__ = ["elu_", "hardtanh_", "leaky_relu_", "relu_", "softmax_", "tanh_", "thresholded_relu_"]

elu_ = in_place(activation.elu)
hardtanh_ = in_place(activation.hardtanh)
leaky_relu_ = in_place(activation.leaky_relu)
relu_ = in_place(activation.relu)
softmax_ = in_place(activation.softmax)
tanh_ = in_place(activation.tanh)
thresholded_relu_ = in_place(activation.thresholded_relu)
