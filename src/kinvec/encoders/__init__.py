"""Encoders from text or images to vectors."""
