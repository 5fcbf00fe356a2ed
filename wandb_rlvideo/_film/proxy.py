"""The wrapper that `record()` returns."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any

import wrapt

from .._base import torch_compile
from .._base.messages import guard
from .._base.torch_compile import Descriptor, ReplacedMethod, pass_on
from .._envs.counting import counts_itself
from .._envs.layers import Env, attribute, forwarded, layers
from .._envs.tap import Tap
from .env_recorder import EnvRecorder

if TYPE_CHECKING:
    _Proxy = Any
else:
    _Proxy = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)

_OURS = ("annotate", "label", "request_clip", "reset", "step", "close")
_stepping: weakref.WeakValueDictionary[int, SteppingProxy] = weakref.WeakValueDictionary()  # by id


def stepping_proxy(env: Env, recorder: EnvRecorder) -> Env:
    api = recorder.adapter
    steps = (*api.counted_methods, *api.result_methods)
    members = {
        name: _ProxyMethod(env.__class__, name)
        for name in (*steps, *api.reset_methods)
        if name in _OURS or hasattr(env.__class__, name)
    }
    proxy = type("EnvProxy", (SteppingProxy,), members)(env, recorder)
    for name, member in members.items():
        tap = Tap(name)
        tap.counter = proxy._self_counter if name in api.counted_methods else None
        tap.listeners = (recorder,) if name in api.result_methods else ()
        route = partial(_reset, name) if name in api.reset_methods else partial(tap.step, None)
        member.method.routes[id(proxy)] = route
    return proxy


class _ProxyMethod(Descriptor):
    """It passes for the method of the env's class, and is pickled as that."""

    def __init__(self, cls: type, name: str) -> None:
        def of_copy(env: Env, /, *args: Any, **kwargs: Any) -> Any:
            """A copy of `env.step` is bound to a plain env."""
            return getattr(env, name)(*args, **kwargs)

        self.method = self.others = ReplacedMethod(
            cls, name, getattr(cls, name, of_copy), of_copy, {}
        )

    def look_up(self, target: object) -> Any:
        return self.method if target is None else MethodType(self.method, target)


class NoRecorder:
    """What a proxy has while we are switched off."""

    def ignore(self, /, *_: object, **__: object) -> None:
        pass

    annotate = capture_frame = close = label = request_clip = ignore


def passive_proxy(env: Env, recorder: EnvRecorder | NoRecorder) -> Env:
    """For an env that is heard in place, or not at all."""
    return _PassesForClass("EnvProxy", (EnvProxy,), {"_env_class": type(env)})(env, recorder)


class _PassesForClass(type(_Proxy)):  # type: ignore[misc]
    """TorchRL looks methods up in `type(env)`."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(cls._env_class, name)


class _NoLength(AttributeError, TypeError):
    """What both `hasattr` and a caller of `len` expect."""


class EnvProxy(_Proxy):  # type: ignore[misc]
    """A proxy and not a subclass of some Wrapper, so that one class serves every env API."""

    def __init__(self, env: Env, recorder: Any) -> None:
        super().__init__(env)
        self._self_recorder = recorder
        self._self_own_annotate = attribute(env, "annotate")
        # From a `record()` further in, as under another key, which films the same steps.
        self._self_inner = next((e for e in layers(env) if isinstance(e, EnvProxy)), None)

    def annotate(self, /, *args: Any, **signals: object) -> Any:
        """Attach numbers or short vectors to the next step. For a vector env, pass batches."""
        if not issubclass(type(self), EnvProxy):  # a copy of this method is bound to a plain env
            return None
        if self._self_own_annotate:  # an env that has such a method keeps it
            return self._self_own_annotate(*args, **signals)
        if args:
            raise TypeError("annotate() takes each signal by its name, as in annotate(value=v)")
        if self._self_inner is not None:
            self._self_inner.annotate(**signals)
        return self._self_recorder.annotate(signals)

    @property
    def label(self) -> Any:
        """`wandb_rlvideo.label` for this env alone. An env that has a `label` keeps its own."""
        return attribute(self.__wrapped__, "label", self._self_recorder.label)

    @label.setter
    def label(self, value: object) -> None:
        self.__wrapped__.label = value

    def request_clip(self) -> None:
        """Film the next episode to start."""
        self._self_recorder.request_clip()

    def _capture_frame(self) -> None:
        """RecordVideo's method, with which an env such as highway-env's films between steps."""
        self._self_recorder.capture_frame()

    def close(self, *args: Any, **kwargs: Any) -> Any:
        self._self_stop()
        close = forwarded(self.__wrapped__, "close")  # a plain class may have none
        return close(*args, **kwargs) if close else None

    def _self_stop(self) -> None:
        self._self_recorder.close()

    # Outer wrappers ask these for the attributes of inner ones. The third is SB3's.
    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name) if name in _OURS else self.__wrapped__.get_wrapper_attr(name)

    def has_wrapper_attr(self, name: str) -> Any:
        return name in _OURS or self.__wrapped__.has_wrapper_attr(name)

    @property
    def getattr_recursive(self) -> Callable[[str], Any]:
        ask_inner = self.__wrapped__.getattr_recursive
        return lambda name: getattr(self, name) if name in _OURS else ask_inner(name)

    @property
    def __len__(self) -> Any:
        """A proxy would always have one, which Tianshou takes for the sign of a vector env."""
        if not hasattr(self.__wrapped__, "__len__"):
            raise _NoLength(f"object of type {self.__class__.__name__!r} has no len()")
        return self.__wrapped__.__len__

    def __enter__(self) -> Any:
        env = self.__wrapped__
        entered = env.__enter__() if hasattr(env, "__enter__") else env
        return self if entered is env else entered

    def __exit__(self, *exception: object) -> Any:
        if hasattr(self.__wrapped__, "__exit__"):
            self._self_stop()
            return self.__wrapped__.__exit__(*exception)
        self.close()
        return None

    def __repr__(self) -> str:
        return f"<record({self.__wrapped__!r})>"

    # Copies are for planning or saving, so they are not filmed.
    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: object) -> Any:
        return next, (iter([self.__wrapped__]),)


class SteppingProxy(EnvProxy):
    """Tells the recorder of the resets and steps that go through it, and counts them."""

    def __init__(self, env: Env, recorder: EnvRecorder) -> None:
        super().__init__(env, recorder)
        self._self_counter = counts_itself(self, recorder.adapter.batch_size(env))
        self._self_interceptions: list[weakref.finalize[..., Any]] = []

    def _self_stop(self) -> None:
        self._self_counter.is_closed = True
        super()._self_stop()

    def __del__(self) -> None:
        for member in vars(type(self)).values():
            if type(member).__name__ == "_ProxyMethod":  # this module may be gone, at exit
                member.method.routes.clear()  # since another object may get our id
        self._self_recorder.drop()


def _reset(name: str, proxy: SteppingProxy, /, *args: Any, **kwargs: Any) -> Any:
    def reset(self: SteppingProxy, /, *args: Any, **kwargs: Any) -> Any:
        """`self` is how the envs within find their outermost wrapper, on the stack."""
        return getattr(self.__wrapped__, name)(*args, **kwargs)

    _stepping[id(proxy)] = proxy
    if torch_compile.has_traced():
        _keep_torch_from_bypassing(proxy)
    return proxy._self_recorder.reset(reset, proxy, *args, **kwargs)


def _keep_torch_from_bypassing(proxy: SteppingProxy) -> None:
    """`torch.compile` looks a method up in the class that we pass for, and would inline the env's.

    If it finds an interception there, it leaves the call to Python. That adds calls to every step,
    so it waits until something is compiled.
    """
    env, recorder = proxy.__wrapped__, proxy._self_recorder
    if not any(each.alive for each in proxy._self_interceptions):
        names = (n for n in vars(type(proxy)) if n[0] != "_" and hasattr(env.__class__, n))
        with guard("keeping out of torch.compile"):
            proxy._self_interceptions = [
                recorder.interceptions.add(env, name, pass_on) for name in names
            ]


def _keep_torch_from_bypassing_any() -> None:
    for proxy in list(_stepping.values()):
        if not proxy._self_counter.is_closed:
            _keep_torch_from_bypassing(proxy)


torch_compile.before_first_trace.append(_keep_torch_from_bypassing_any)
