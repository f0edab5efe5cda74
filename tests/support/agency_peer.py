"""An agent written for the `agency` library. With the argument `ours`, the same program runs on Dagwright."""

import sys

if sys.argv[1:] == ["ours"]:
    from dagwright.actors import ActionError, Agent, AMQPSpace, action
else:
    from agency.agent import ActionError, Agent, action
    from agency.spaces.amqp_space import AMQPSpace


class Peer(Agent):
    @action
    def add(self, a: int, b: int = 1) -> int:
        """Add two numbers.

        Args:
            a: The first.
            b: The second.

        Returns:
            The sum.
        """
        self.respond_with(a + b)

    @action
    def fail(self):
        """Fail."""
        raise ValueError("na\u00efve")

    @action
    def ask(self, message: dict):
        """Make a request, and report how it went."""
        try:
            self.respond_with({"value": self.request(message, timeout=60)})
        except ActionError as error:
            self.respond_with({"error": str(error)})

    @action
    def tell(self, message: dict):
        """Send a message."""
        self.send(message)


if __name__ == "__main__":
    with AMQPSpace() as space:
        space.add_foreground(Peer, "peer")
        print("ready", flush=True)
        sys.stdin.read()
