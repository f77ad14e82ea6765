# A mock of HSA.
