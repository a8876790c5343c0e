"""Analyses that are made of several fits, and tables for a paper."""
