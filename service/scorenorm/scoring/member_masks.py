"""Subsets of a system's members as bit masks: 0b101 is the first and the third member.

A mask is an int for one attempt and an array for many. It also indexes a fusion's weights and thresholds.
A matcher is a system with one member, whose mask is 1.
"""

from collections.abc import Iterable
from typing import Any

from scorenorm.data.numeric import BoolOrArray, IntOrArray, MemberMask


def count_subsets(member_count: int) -> int:
    """Return the number of subsets, including the empty one."""
    return 1 << member_count


def build_mask(is_included: Iterable[Any]) -> MemberMask:
    """Return the mask of the members whose flag is true, given a bool or an array of them for each member."""
    mask: MemberMask = 0
    for index, flag in enumerate(is_included):
        mask = mask | (flag << index)
    return mask


def has_member(mask: MemberMask, index: int) -> BoolOrArray:
    """Return whether the member at `index` is in `mask`."""
    return (mask & (1 << index)) != 0


def count_members(mask: MemberMask, member_count: int) -> IntOrArray:
    """Return how many of the system's `member_count` members are in `mask`."""
    return sum((mask >> index) & 1 for index in range(member_count))


def list_member_indices(mask: int) -> list[int]:
    """Return the indices of the members in `mask`, in ascending order."""
    return [index for index in range(mask.bit_length()) if has_member(mask, index)]
