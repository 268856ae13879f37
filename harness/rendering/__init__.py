"""Plots on matplotlib Axes, their export as PDF, PNG and SVG, and Markdown and LaTeX text."""
