"""Following the episodes of one env or sub-env."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from .._recorder import labels
from .._recorder.annotations import Annotations, merged
from .._recorder.episode import Endings, Episode, Notes, either
from .._recorder.inputs import snapshot
from .._recorder.labels import Labels, Row
from .._recorder.step import Step, StepListener
from .probe import Follow, Probe
from .sub_envs import SubEnv, WorkerGone
from .tape import Tape

Ending = tuple[object, object, object]  # terminated, truncated and info, as the env gave them


class EpisodeTracker:
    """Takes what the env's API returns for the truth, and tells its listener in Steps."""

    def __init__(self, listener: StepListener, render: Callable[[], object]) -> None:
        self.listener = listener
        self.episode = Episode()
        self.is_running = False
        self.episodes_ended = 0  # by the env's word, and not by a reset
        self.last_ended: Episode | None = None
        self._render_now = render
        self._render: Callable[[], object] | None = render  # None while the env is ahead of us
        self._observation: object = None
        self._is_late = False
        self._first_length = 0  # a wrapper's reset may take steps, as for Atari's no-ops
        self._annotations: Annotations | None = None  # for the next step
        self._notes = Notes()
        self._begun_by: int | None = None  # the thread that began the episode, until its first step
        self._endings, self._is_counted = Endings(), False
        self.verdicts = 0  # this episode's steps that showed the script a success flag
        self.own_labels: Labels | None = None  # the env's
        self.row: Callable[[], Row] = lambda: (0, 1)  # its place in a list of labels

    @property
    def is_idle(self) -> bool:
        """Not before an episode's first step, by which the next reset tells that there was one."""
        is_needed = self.listener.needs_every_return or not self.episode.length
        return self.is_running and not is_needed and self.listener.is_idle

    @property
    def _is_gathering(self) -> bool:
        return self._notes.terms is not None

    def annotate(self, given: Mapping[str, object], row: int, envs: int) -> None:
        self._annotations = Annotations(merged(self._annotations, given), row, envs)

    def begin_action(self) -> None:
        annotations, self._annotations = self._annotations, None
        self._notes.given, self._begun_by = labels.current(self.own_labels), None
        self.listener.on_action(annotations)

    def hear(self, info: object, reward: object) -> None:
        """Call before `step`, with the info as the script gets it, if the API has one."""
        self.verdicts += self._notes.hear_success(info) is not None
        self._notes.hear_terms(info, reward)
        if self._is_gathering or self._begun_by:
            self._notes.hear_text([info], self.listener.info_keys)

    def note_labels(self) -> None:
        """Labels that come between a reset and the first step are the episode's from its start."""
        if self.is_running and self._begun_by == threading.get_ident():
            before = labels.texts_in([self.current().episode.given])
            self._notes.given = labels.current(self.own_labels)
            if labels.texts_in([(first := self.current(first=True)).episode.given]) != before:
                with suppress(WorkerGone):
                    self._gather_terms(self._is_gathering)  # raises if a worker is in that step
                    self.listener.on_relabel(first)
                    self.update_gathering()

    def update_gathering(self) -> None:
        """Call when the listener may have begun or ceased to film."""
        if self.is_running and self.listener.wants_details != self._is_gathering:
            self._gather_terms(not self._is_gathering)

    def catch_up(self) -> None:
        """Bring `episode` up to date, after steps of which the tracker was not told."""

    def ignore_action(self) -> None:
        """The env has answered a step with a reset, and has not looked at its action."""
        self._annotations = None

    def current(self, *, first: bool = False, moved: bool = True) -> Step:
        episode = self.episode
        if episode.success_once and self.verdicts >= max(1, episode.length - self._first_length):
            episode = replace(episode, success_once=False)  # a wrapper's test may be stricter
        episode = self._notes.add_to(episode).of_row(self.row)
        return Step(episode, self._observation, self._render, first, moved)

    def tell(self, *, first: bool = False) -> None:
        self.listener.on_step(self.current(first=first))
        self.update_gathering()

    def reset(self, observation: object, info: object = None) -> None:
        self.end_at_reset()
        self._start(self.episode.next(), observation, info)

    def step(self, observation: object, reward: object, ending: Ending | None = None) -> None:
        """`ending` is for the step at which the env says that the episode is over."""
        self._observation = observation  # a grid shows it, whether or not an episode is running
        self.begin_action()
        if self.is_running:
            self.episode = self.episode.plus(reward)
            if ending:
                self._notes.hear_text((observation, ending[2]), self.listener.info_keys)
                self._end(self.episode.with_ending(*ending, self.listener.info_keys))
            elif self.listener.wants_step:
                self.tell()

    def step_and_reset(self, last: object, reward: object, ending: Ending, first: object) -> None:
        """Same-step autoreset: one episode's `last` observation, and the next one's `first`."""
        self._render = None
        self.step(last, reward, ending)
        self.reset(first)

    def add_reward(self, reward: object) -> None:
        """For a reward that comes between two steps."""
        self.episode = self.episode.plus(reward, steps=0)

    def join(self, observation: object) -> None:
        """Start with an episode whose reset came just before we did."""
        self.reset(observation)

    def join_late(self) -> None:
        """Start in an episode whose return and length so far are not known."""
        self.episode, self.is_running, self._is_late = Episode(score=None), True, True

    def end_at_reset(self) -> None:
        """The env has been reset, which truncates an episode at the step that we saw last."""
        if self.is_running and self.episode.length > self._first_length:
            self._render = self._observation = None
            self._end(self.episode.with_ending(False, True), moved=False, by_reset=True)

    def continue_after(self, number: int) -> None:
        """That was the number of another tracker's last episode."""
        self.episode = replace(self.episode if self.is_running else Episode(), number=number + 1)

    def settle(self) -> None:
        """No more steps may come: end the episode if the env has said that it is over."""

    def count_cut_off(self) -> None:
        """No more steps may come, in an env that doesn't reset itself."""
        self.catch_up()
        is_open = self.is_running and not (self._begun_by or self._is_counted)
        if is_open and self._endings.is_over(episode := self.current().episode):
            self._is_counted = True
            self.listener.count(episode)

    def show_skipped_frame(self) -> None:
        """The clip is about to end, while the env still shows its latest step."""
        if self.is_running and self.listener.has_skipped_frame:
            self.listener.on_step(self.current(moved=False))

    def tape(self) -> Tape | None:
        """For a replay: the episode that has just ended, or else the one under way."""
        return None

    def fall_back_on_states(self) -> bool:
        """Returns whether its pictures are MuJoCo's states from now on, for want of OpenGL."""
        return False

    def check_picture(self) -> None:
        """For a replay: have the tape note the picture before the next step."""

    def stop_taping(self) -> None:
        pass

    def close(self) -> None:
        self._observation = None

    def reopen(self) -> None:
        pass

    def _gather_terms(self, is_wanted: bool) -> None:
        self._notes.gather_terms(None, is_wanted, is_at_start=self._begun_by is not None)

    def _start(self, episode: Episode, observation: object, info: object = None) -> None:
        self.episode, self.is_running, self._is_late = episode, True, False
        self._observation, self._render = observation, self._render_now
        self._first_length, self._is_counted, self.verdicts = episode.length, False, 0
        self._notes, self._begun_by = Notes(), threading.get_ident()
        self._notes.given = labels.current(self.own_labels)
        self._notes.hear_text((observation, info), self.listener.info_keys)
        self.tell(first=True)

    def _end(self, episode: Episode, *, moved: bool = True, by_reset: bool = False) -> None:
        self.episode = self.last_ended = episode
        self.is_running = False
        self.episodes_ended += not by_reset
        step = self.current(moved=moved)
        self._endings.note(by_script=by_reset)
        if not self._is_counted:
            self.listener.count(step.episode)
        # A length of 0 stands for one that is not known.
        self.listener.on_step(
            step._replace(episode=replace(step.episode, length=0)) if self._is_late else step
        )


class ProbedTracker(EpisodeTracker):
    """An episode is a whole game: it lasts from one reset of the base env to the next.

    A wrapper that says "terminated" while the base env plays on may mean a lost life or the end.
    What follows tells which: another step of the base env, or its reset.
    """

    def __init__(
        self, listener: StepListener, sub_env: SubEnv, follow: Follow, probe: type[Probe] = Probe
    ) -> None:
        super().__init__(listener, lambda: self._probe.render())
        self._attach = partial(sub_env.attach, probe, follow, listener.info_keys)
        self._tape: Tape | None = None  # of the episode that the last reading saw end
        self._has_lives, self._is_replayed = False, follow.replay
        self._claimed_end: Episode | None = None  # a wrapper's word, not yet confirmed
        self.reopen()

    @property
    def is_idle(self) -> bool:
        """Not before an episode's first step, after which it can no longer begin again."""
        is_needed = self._claimed_end or self._begun_by
        return self.is_running and not is_needed and self.listener.is_idle

    def reset(self, observation: object, info: object = None) -> None:
        self._catch_up(observation)

    def catch_up(self) -> None:
        if self.is_running and not self._claimed_end:
            self._catch_up(self._observation)

    def step(self, observation: object, reward: object, ending: Ending | None = None) -> None:
        self._observation = observation
        self.begin_action()
        if ending or self._claimed_end or not self.is_running or self.listener.wants_step:
            self._catch_up(observation, ending)

    def step_and_reset(self, last: object, reward: object, ending: Ending, first: object) -> None:
        self.begin_action()
        self._catch_up(first, ending, last, was_reset=True)

    def join(self, observation: object) -> None:
        if self._is_replayed:  # which needs the reset on tape, so the next episode is the first
            self.episode = Episode(self.episode.number + 1)
        else:
            self._probe.join()
            self.reset(observation)

    def end_at_reset(self) -> None:
        """For a recorder that closes its video within the reset, before `reset` is called here."""
        if self._claimed_end:
            self.settle()
        else:
            super().end_at_reset()

    def settle(self) -> None:
        if self._claimed_end and not self._has_lives:
            self._end_game(self._claimed_end)

    def tape(self) -> Tape | None:
        return self._tape or self._probe.tape()

    def fall_back_on_states(self) -> bool:
        return self._probe.fall_back_on_states()

    def check_picture(self) -> None:
        self._probe.check_picture()

    def stop_taping(self) -> None:
        self._probe.stop_taping()

    def close(self) -> None:
        super().close()
        with suppress(WorkerGone):
            self._probe.close()

    def reopen(self) -> None:
        self._probe, self._resets = self._attach(), 0
        self._claimed_end = None

    def _gather_terms(self, is_wanted: bool) -> None:
        self._probe.gather_terms(is_wanted, self._begun_by is not None)
        super()._gather_terms(is_wanted)

    def _catch_up(
        self,
        observation: object,
        ending: Ending | None = None,
        last: object = None,
        was_reset: bool = False,
    ) -> None:
        awaits_reset = ending is not None and not was_reset
        reading = self._probe.read(awaits_reset)
        said = Episode().with_ending(*ending, self.listener.info_keys) if ending else Episode()
        if ending:
            self._notes.hear_text([ending[2]], self.listener.info_keys)
        self._tape = reading.tape
        if reading.seconds:
            self.listener.charge(reading.seconds)
        for game, picture in reading.substeps if self.is_running else ():
            if game.length > self.episode.length:
                self._show_substep(game, picture)
        if reading.resets != self._resets:
            self._resets = reading.resets
            if self.is_running and reading.previous:
                previous = _merge(reading.previous, self._claimed_end or said)
                self._leave(previous, last, reading.last_picture)
            self._claimed_end = None
            self._start(_so_far(reading.current, self.episode.next().number), observation)
            self._tape = None
        elif self.is_running:
            self._observation = observation
            self._has_lives |= reading.has_lives or self._claimed_end is not None
            game = _merge(reading.current, said)
            if reading.current.terminated or game.truncated:
                self._end_game(game)
                return
            if game.length > self.episode.length:
                self.episode, self._claimed_end = _so_far(game, self.episode.number), None
                if ending or self.listener.wants_step:
                    self.tell()
            if awaits_reset:
                self._claimed_end = game
        if self.listener.has_skipped_frame:
            self._probe.skip_frame()
            if self._claimed_end:  # a reset may overwrite what would then be the last picture
                self._observation, _ = snapshot(observation)

    def _show_substep(self, game: Episode, picture: object) -> None:
        self.episode, self._claimed_end = _so_far(game, self.episode.number), None
        self.listener.on_step(self.current()._replace(render=_showing(picture)))

    def _leave(self, game: Episode, observation: object, picture: object) -> None:
        """The base env has been reset since we last saw `game`."""
        self._render = _showing(picture)
        if not (self._claimed_end and game.length == self.episode.length):
            self._observation = observation
        if game.ended:
            self._end_game(game)
        elif game.length > self._first_length:
            self._end_game(replace(game, ended=True, truncated=True), by_reset=True)
        else:
            self.episode = _so_far(game, self.episode.number)

    def _end_game(self, game: Episode, *, by_reset: bool = False) -> None:
        self._claimed_end = None
        moved = game.length > self.episode.length
        self._end(replace(game, number=self.episode.number), moved=moved, by_reset=by_reset)


def _showing(picture: object) -> Callable[[], object] | None:
    return None if picture is None else lambda: picture


def _so_far(game: Episode, number: int) -> Episode:
    numbers = game.length, game.score, game.agent_scores, game.reward
    return Episode(
        number, *numbers, success_once=game.success_once, terms=game.terms, given=game.given
    )


def _merge(game: Episode, said: Episode) -> Episode:
    """The base env's numbers, and how either it or its wrappers say that the game ended."""
    return replace(
        game,
        ended=game.ended or said.ended,
        terminated=bool(game.terminated or said.terminated),
        truncated=bool(game.truncated or said.truncated),
        is_success=game.is_success if said.is_success is None else said.is_success,
        success_once=either(game.success_once, said.success_once),
        info={**(game.info or {}), **(said.info or {})},
    )
