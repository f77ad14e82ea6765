"""PyTorch's modes, transforms, tracers, subclasses and module utilities, against each of Pumice's
functions and modules. Every pair gives PyTorch's result, or the error that REFUSALS has for it.

A feature is a function of a model and its inputs. It is run on Pumice's model, and on its twin
(twins.py), and what it returns is compared.
"""

import copy
import io
import warnings

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.checkpoint import state_dict as distributed_state
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint
from twins import STORES, SUBJECTS, inputs, make, optimizers, state, step, train

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's, about what is slow or deprecated

FEATURES = {}


def feature(function):
    FEATURES[function.__name__] = function
    return function


# ---- Autograd ----


@feature
def backward(model, indices, x):
    return train(model, model, indices, x)


@feature
def two_calls_before_backward(model, indices, x):
    return train(model, lambda i, x: model(i, x) * model(i.flip(0), x), indices, x)


@feature
def gradient_by_the_input_alone(model, indices, x):
    return torch.autograd.grad(model(indices, x.requires_grad_()).sum(), x), step(model)


@feature
def backward_to_some_inputs(model, indices, x):
    model(indices, x).sum().backward(inputs=[model.gain])
    return step(model)


@feature
def gradient_by_the_parameters(model, indices, x):
    return torch.autograd.grad(model(indices, x).sum(), list(model.parameters()))


@feature
def gradient_penalty(model, indices, x):
    (by_x,) = torch.autograd.grad(model(indices, x.requires_grad_()).sum(), x, create_graph=True)
    by_x.square().sum().backward()
    return step(model)


@feature
def hessian_vector_product(model, indices, x):
    parameters = list(model.parameters())
    first = torch.autograd.grad(model(indices, x).sin().sum(), parameters, create_graph=True)
    return torch.autograd.grad(sum(one.square().sum() for one in first), parameters)


@feature
def vectorized_jacobian(model, indices, x):
    return torch.autograd.functional.jacobian(lambda x: model(indices, x), x, vectorize=True)


@feature
def failed_backward(model, indices, x):
    x = x.requires_grad_() * 1
    x.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(indices, x).sum().backward()
    model.zero_grad()
    return train(model, model, indices, x.detach())


@feature
def input_changed_before_backward(model, indices, x):
    output = model(indices, x)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@feature
def checkpointing(model, indices, x):
    return train(model, lambda *bags: checkpoint(model, *bags, use_reentrant=False), indices, x)


@feature
def reentrant_checkpointing(model, indices, x):
    def twice(indices, x):
        first, second = (checkpoint(model, indices, y, use_reentrant=True) for y in (x, x * x))
        return first * second + model(indices, x)

    return train(model, twice, indices, x)


@feature
def saved_on_the_cpu(model, indices, x):
    with torch.autograd.graph.save_on_cpu():
        return train(model, model, indices, x)


@feature
def anomaly_detection(model, indices, x):
    with torch.autograd.detect_anomaly():
        return train(model, model, indices, x)


@feature
def forward_mode(model, indices, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(indices, forward_ad.make_dual(x, x.cos())))


# ---- Modes ----


@feature
def inference_mode(model, indices, x):
    with torch.inference_mode():
        return model(indices.clone(), x.clone()), state(copy.deepcopy(model))


@feature
def autocast(model, indices, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        output = model.call(model.layer, indices, x)
    output.sum().backward()
    return output, [tensor.bfloat16() for tensor in step(model)]


@feature
def loss_scaling(model, indices, x):
    """The first step overflows."""
    scaler = torch.amp.GradScaler(x.device.type)
    for factor in (1e38, 1, 1):
        scaler.scale(model(indices, x).sin().sum() * factor).backward()
        for optimizer in optimizers(model):
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
    return state(model), scaler.get_scale()


@feature
def another_default_device_and_type(model, indices, x):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            return train(model, model, indices, x)
    finally:
        torch.set_default_dtype(torch.float32)


@feature
def deterministic_algorithms(model, indices, x):
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        return train(model, model, indices, x)
    finally:
        torch.use_deterministic_algorithms(False)


@feature
def dispatch_mode(model, indices, x):
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        return train(model, model, indices, x), counter.get_total_flops()


@feature
def meta_device(model, indices, x):
    saved = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    output = model.to("meta")(indices.to("meta"), x.to("meta"))
    output.sum().backward()
    shapes = [(one.is_meta, *one.shape) for one in (output, *model.state_dict().values())]
    model.to_empty(device=x.device).load_state_dict(saved)
    model.zero_grad()
    return shapes, train(model, model, indices, x)


@feature
def assigned_state(model, indices, x):
    saved = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    model.to("meta").load_state_dict(saved, assign=True)
    return train(model, model, indices, x)


# ---- torch.func ----


@feature
def func_grad(model, indices, x):
    return func.grad(lambda x: model(indices, x).sin().sum())(x), step(model)


@feature
def func_vjp(model, indices, x):
    output, pull_back = func.vjp(lambda x: model(indices, x), x)
    return pull_back(output.detach())


@feature
def func_jacrev(model, indices, x):
    return func.jacrev(lambda x: model(indices, x))(x)


@feature
def func_hessian(model, indices, x):
    return func.hessian(lambda x: model(indices, x).sin().sum())(x)


@feature
def func_jvp_by_the_parameters(model, indices, x):
    parameters = {name: one.detach() for name, one in model.named_parameters()}
    return func.jvp(
        lambda p: func.functional_call(model, p, (indices, x)), (parameters,), (parameters,)
    )


@feature
def func_vmap(model, indices, x):
    return train(model, func.vmap(model), indices[:, None], x[:, None])


@feature
def func_per_sample_gradients(model, indices, x):
    def loss(parameters, *sample):
        return func.functional_call(model, parameters, sample).sin().sum()

    parameters = {name: one.detach() for name, one in model.named_parameters()}
    return func.vmap(func.grad(loss), (None, 0, 0))(parameters, indices[:, None], x[:, None])


@feature
def func_functionalize(model, indices, x):
    with torch.no_grad():
        return func.functionalize(model)(indices, x)


# ---- Tracers: each is then given another batch size ----


def reloaded(thing, save, load, **options):
    file = io.BytesIO()
    save(thing, file)
    file.seek(0)
    return load(file, **options)


@feature
def compiled(model, indices, x):
    torch.compiler.reset()
    twice = torch.compile(
        lambda *bags: model(*bags) + model(*bags), backend="aot_eager", fullgraph=True, dynamic=True
    )
    return train(model, twice, indices, x), train(model, twice, *inputs(x.device, 5))


@feature
def compiled_forward_mode(model, indices, x):
    torch.compiler.reset()
    return forward_mode(torch.compile(model, backend="eager"), indices, x)


@feature
def exported(model, indices, x):
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(model, (indices, x), dynamic_shapes=(batch, batch))
    loaded = reloaded(program, torch.export.save, torch.export.load).module()
    for tensor in model.state_dict().values():  # the program has its own
        tensor.zero_()
    return loaded(*inputs(x.device, 5))


@feature
def exported_and_trained(model, indices, x):
    loaded = torch.export.export(model, (indices, x)).module()
    loaded(indices, x).sum().backward()
    return step(model)


@feature
def made_fx(model, indices, x):
    options = {"tracing_mode": "symbolic", "_allow_non_fake_inputs": True}
    graph = make_fx(model, **options)(indices, x)
    return graph(*inputs(x.device, 5))


@feature
def symbolic_trace(model, _, x):
    return train(model, torch.fx.symbolic_trace(model), *inputs(x.device, 5))


@feature
def jit_trace(model, indices, x):
    loaded = reloaded(torch.jit.trace(model, (indices, x)), torch.jit.save, torch.jit.load)
    return loaded(*inputs(x.device, 5))


# ---- Subclasses of Tensor ----


class Tagged(torch.Tensor):
    pass


@feature
def plain_subclass(model, indices, x):
    output = model(indices, x.as_subclass(Tagged))
    return type(output) is Tagged, output.as_subclass(torch.Tensor)


@feature
def collective_result(model, indices, x):
    return model(AsyncCollectiveTensor(indices)[1:], AsyncCollectiveTensor(x)[1:])


@feature
def negated_view(model, indices, x):
    return model(indices, torch.complex(x, x).conj().imag)


@feature
def zeros_without_memory(model, indices, x):
    return model(indices, torch._efficientzerotensor(x.shape, device=x.device)) + 1


@feature
def fake_tensors(model, indices, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        output = model(mode.from_tensor(indices), mode.from_tensor(x))
    return output.shape, output.dtype == x.dtype, output.device == x.device


# ---- Utilities for modules ----


@feature
def deep_copy(model, indices, x):
    twin = copy.deepcopy(model)
    return train(twin, twin, indices, x), state(model)


@feature
def pickled(model, indices, x):
    twin = reloaded(model, torch.save, torch.load, weights_only=False)
    return train(twin, twin, indices, x), state(model)


@feature
def frozen(model, indices, x):
    model.layer.requires_grad_(False)
    return train(model, model, indices, x)


@feature
def shared_memory(model, indices, x):
    return model.cpu().share_memory()(indices.cpu(), x.cpu())


def averaged(model, indices, x, **options):
    average = swa_utils.AveragedModel(model, **options)
    for _ in range(3):
        train(model, model, indices, x / 4)  # larger steps would magnify rounding
        average.update_parameters(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return average(indices, x), state(average)


@feature
def averaged_model(model, indices, x):
    return averaged(model, indices, x)


@feature
def moving_average(model, indices, x):
    ema = swa_utils.get_ema_multi_avg_fn(0.7)
    return averaged(model, indices, x, multi_avg_fn=ema, use_buffers=True)


@feature
def distributed_state_dict(model, indices, x):
    saved = copy.deepcopy(distributed_state.get_model_state_dict(model))
    train(model, model, indices, x)
    distributed_state.set_model_state_dict(torch.compile(model, backend="eager"), dict(saved))
    return list(saved.values()), state(model)


@feature
def state_dict_hooks(model, _indices, _x):
    def double(_module, state, *_):
        state.update({key: 2 * tensor for key, tensor in state.items()})

    model.layer.register_load_state_dict_pre_hook(double)
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    return state(model)


@feature
def backward_hooks(model, indices, x):
    model.register_full_backward_pre_hook(lambda _module, gradients: (2 * gradients[0],))
    return train(model, model, indices, x)


ONLY_BY_BACKWARD = "learn only by `backward"
NO_FORWARD_MODE = "no second or forward-mode derivative"
REFUSALS = {
    "gradient_by_the_parameters": dict.fromkeys(STORES, ONLY_BY_BACKWARD),
    "gradient_penalty": dict.fromkeys(STORES, "no second"),
    "hessian_vector_product": {"maxima": "no second", **dict.fromkeys(STORES, ONLY_BY_BACKWARD)},
    "forward_mode": dict.fromkeys(STORES, NO_FORWARD_MODE),
    "compiled_forward_mode": dict.fromkeys(STORES, NO_FORWARD_MODE),
    "func_hessian": dict.fromkeys(STORES, NO_FORWARD_MODE),
    "func_jvp_by_the_parameters": dict.fromkeys(("maxima", *STORES), "forward-mode derivative"),
    "func_per_sample_gradients": dict.fromkeys(STORES, ONLY_BY_BACKWARD),
    "exported_and_trained": dict.fromkeys(STORES, "has no gradients"),
    "shared_memory": dict.fromkeys(STORES, "cannot learn in shared memory"),
}


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("name", FEATURES)
def test_it_gives_pytorchs_result_or_refuses(name, subject, place):
    def run(is_ours):
        return FEATURES[name](make(subject, is_ours, place), *inputs(place))

    if message := REFUSALS.get(name, {}).get(subject):
        with pytest.raises(NotImplementedError, match=message):
            run(is_ours=True)
    else:
        tolerance = 2e-2 if name == "autocast" else 1e-4
        torch.testing.assert_close(run(True), run(False), rtol=tolerance, atol=tolerance)
