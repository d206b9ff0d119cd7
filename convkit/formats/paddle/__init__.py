"""Paddle inference models: read without Paddle, and run by Paddle in a child process."""
