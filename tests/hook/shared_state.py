"""A module that workers import, so that the UDFs of a task share its variables."""

latest_values = [0]


def store_value(value):
    latest_values[0] = value
    return value


def add_stored_value(value):
    return value + latest_values[0]
