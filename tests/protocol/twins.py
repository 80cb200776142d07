"""The ways in which a user makes a twin of one of our objects."""

import jaxbandit as jb


def subclass_of(original, **members):
    twin = object.__new__(type("Mine", (type(original),), members))
    vars(twin).update(vars(original))
    return twin


class ByHand(jb.Policy):
    held: jb.Policy

    def start(self, spec):
        return self.held.start(spec)

    def choose(self, state, key, features, mask):
        return self.held.choose(state, key, features, mask)

    def learn(self, state, features, choice, reward):
        return self.held.learn(state, features, choice, reward)


class EnvByHand(jb.Env):
    """It even makes its own rounds."""

    held: jb.Env

    def start(self, key):
        return {"held": self.held.start(key)}

    def observe(self, state, key, t):
        features, mask, values, best, context = self.held.observe(state["held"], key, t)
        return jb.Round(features, mask, values, best, context)

    def respond(self, state, key, round, arm):
        held, reward = self.held.respond(state["held"], key, round, arm)
        return {"held": held}, reward


class MyPolicyWrapper(jb.PolicyWrapper):
    pass


class MyEnvWrapper(jb.EnvWrapper):
    pass


def twins_of(original):
    wrapper = MyPolicyWrapper if isinstance(original, jb.Policy) else MyEnvWrapper
    return subclass_of(original), wrapper(original)
