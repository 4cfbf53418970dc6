"""Your own feedback rule: a function from what just happened to the bursts that answer it."""

import bioloop


def punish_short_episodes(moment):
    if moment.episode_ended and moment.episode_reward < 30:
        yield bioloop.Burst(frequency_hz=50, pulses=20, unpredictable=True)


settings = {"gym.id": "CartPole-v1", "pretrain.method": "off"}
summary = bioloop.run(
    "gym", feedback=punish_short_episodes, settings=settings, minutes=1, seed=1, fast=True
)
bursts = bioloop.load_session(summary.directory).events_of("feedback").num_rows
print(f"{bursts} bursts in {summary.episodes} episodes")
print(
    "the replay matches:", bioloop.replay(summary.directory, feedback=punish_short_episodes).matches
)
