"""Turns the runs of weir_bench into tables and a chart."""
