"""Runs turns and keeps the promises about them. It knows no binding."""
