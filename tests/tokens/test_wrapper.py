import numpy as np
import pytest

from tests.support import chats
from tokenmill import TokenStream, open_tokens
from tokenmill.tokens.wrapper import Wrapper


class Doubled(Wrapper):
    def read_into(self, out, start):
        self.base.read_into(out, start)
        out *= 2


class DoubledQuickly(Doubled):
    def gather(self, starts, out):
        self.base.gather(starts, out)
        out *= 2


class Tripling:
    def read_into(self, out, start):
        self.base.read_into(out, start)
        out *= 3


class TripledByAMixin(Tripling, DoubledQuickly):
    pass


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return chats.build_mix(tmp_path_factory.mktemp("chat"))[0]


@pytest.mark.parametrize("source", ["web", "chat"])
@pytest.mark.parametrize("packing", ["concat", "windows", "documents", "best-fit"])
@pytest.mark.parametrize(
    ("wrapper", "factor"), [(Doubled, 2), (DoubledQuickly, 2), (TripledByAMixin, 3)]
)
def test_every_row_of_a_stream_goes_through_a_wrappers_read_into(
    data, source, packing, wrapper, factor
):
    tokens = open_tokens(data, source=source)
    overlong = "split" if (source, packing) == ("chat", "best-fit") else None
    options = {"packing": packing, "overlong": overlong}
    plain, changed = (TokenStream(t, 128, 4, **options) for t in (tokens, wrapper(tokens)))
    for step in range(3):
        expected = plain[step]["targets"]
        assert (changed[step]["targets"] == np.where(expected < 0, -100, factor * expected)).all()
