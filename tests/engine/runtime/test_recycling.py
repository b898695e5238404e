"""Blocks come back when their holders let go, and few of them wait."""

import unittest

from staticflow._engine.runtime.recycling import Recycler


class RecyclerTest(unittest.TestCase):
    def test_a_block_is_lent_again_only_once_it_is_dropped(self):
        recycler = Recycler()
        first = recycler.lend(100_000)
        address = first.ctypes.data
        second = recycler.lend(100_000)
        self.assertGreaterEqual(abs(second.ctypes.data - address), 100_000)
        del first
        self.assertEqual(recycler.lend(100_001).ctypes.data, address)

    def test_only_a_brief_loan_takes_a_much_larger_block(self):
        recycler = Recycler()
        address = recycler.lend(100_000).ctypes.data
        self.assertEqual(recycler.lend(10, is_brief=True).ctypes.data, address)
        self.assertNotEqual(recycler.lend(10).ctypes.data, address)

    def test_sizes_that_keep_changing_hold_a_bounded_amount(self):
        recycler = Recycler()
        for nbytes in range(1000, 1 << 20, 5000):
            self.assertEqual(len(recycler.lend(nbytes)), nbytes)
        self.assertLessEqual(recycler.held_bytes, 2 << 20)
