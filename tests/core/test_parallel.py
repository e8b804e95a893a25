from mmseg_advstyle.core.parallel import submit_ahead


def test_submit_ahead_keeps_order_and_bounds_its_lookahead():
    consumed = []
    items = (consumed.append(index) or index for index in range(20))
    for index, (item, future) in enumerate(submit_ahead(str, items, 3)):
        assert (item, future.result(), len(consumed)) == (index, str(index), min(index + 4, 20))
    assert index == 19
