from artauth.distributed.partitioning import partition_by_cost


def test_rounding_error_does_not_add_a_batch():
    for item_count in range(8, 300):
        costs = [0.02 + index * 1e-4 for index in range(item_count)]
        batches = partition_by_cost(costs, float, sum(costs) / 8)
        assert (len(batches), sorted(cost for batch in batches for cost in batch)) == (8, costs)
