"""Keeps clients from a broker whose MQTT settings are known to differ from the listener's options.

With the wrong `exchange`, rights on one exchange would reach another that AMQP's rules guard.
"""

import contextlib
import math
from collections.abc import Hashable

import trio

from mqgate.brokers.rabbitmq.amqp.upstream import has_service_account
from mqgate.brokers.rabbitmq.mqtt import doctor, option_trials
from mqgate.brokers.rabbitmq.mqtt.options import options_of
from mqgate.brokers.rabbitmq.vhosts import listener_allows
from mqgate.errors import BrokerUnavailable, WrongBroker
from mqgate.runtime.listener_context import ListenerContext

TRUSTED_SECONDS = 300.0  # the settings change only when the broker restarts
_RETRY_SECONDS = 5.0  # after a mismatch
_TRIAL_SECONDS = 3.0


class OptionGuard:
    def __init__(self, context: ListenerContext) -> None:
        self._context = context
        self._turn = trio.Lock()
        self._tried: Hashable = None  # the settings for which `_mismatch` holds
        self._mismatch: str | None = None
        self._due = -math.inf  # on trio's clock

    async def check(self) -> None:
        """Raises `WrongBroker`. Clients wait for the first trial, and later only one of them does.

        A trial that fails proves nothing, so it leaves the last answer standing.
        """
        listener = self._context.listener
        if not (has_service_account(listener) and option_trials.amqp_beside(self._context)):
            return
        options = options_of(listener)
        settings = options.exchange, options.sparkplug, listener.upstream.address
        if settings != self._tried or not self._turn.locked():
            async with self._turn:
                if settings != self._tried or trio.current_time() >= self._due:
                    await self._try(settings)
        if self._mismatch:
            raise WrongBroker(self._mismatch)

    async def _try(self, settings: Hashable) -> None:
        context, listener = self._context, self._context.listener
        vhost = doctor.vhosts_to_try(listener, context.account, listener_allows(context))[0]
        mismatch = self._mismatch if settings == self._tried else None
        with trio.move_on_after(_TRIAL_SECONDS), contextlib.suppress(BrokerUnavailable):
            outcome = await option_trials.run(context, vhost)
            found = outcome.mismatches(options_of(listener))
            mismatch = "; ".join(f"{each.text}: {each.remedy}" for each in found) or None
        self._tried, self._mismatch = settings, mismatch
        self._due = trio.current_time() + (_RETRY_SECONDS if mismatch else TRUSTED_SECONDS)
