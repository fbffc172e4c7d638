import pickle
from collections import Counter
from fractions import Fraction

import pytest

from wellhead.cloud.model.packing import pack, unpack


def test_plain_data_comes_back_as_it_was():
    value = {("a", 1): [1.0, 1, True, None, 1 << 80, float("inf"), "\ud800", {"b": ()}]}
    assert repr(unpack(pack(value))) == repr(value)


def test_other_kinds_of_dict_and_number_become_plain():
    value = {(1, True): Counter(a=Fraction(1, 2))}
    assert repr(unpack(pack(value))) == "{(1, True): {'a': 0.5}}"


def test_anything_else_is_refused_both_ways():
    with pytest.raises(TypeError, match="object"):
        pack([object()])
    with pytest.raises(ValueError, match="names a class"):
        unpack(pickle.dumps([Fraction(1, 2)]))
    with pytest.raises(ValueError, match="damaged"):
        unpack(pack([1, 2])[:-3])
