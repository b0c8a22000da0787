"""Passwords are masked in URLs and in messages, and the remaining text is unchanged."""

import pytest

from kinvec.storage.urls import mask_message, mask_passwords


@pytest.mark.parametrize("password", ["secret", "p@ss", "a b/c:d#e?f", "5432/x", "12/a b", "a\nb"])
def test_any_password_is_masked(password):
    assert (
        mask_passwords(f"mysql://ann:{password}@host:3306/shop") == "mysql://ann:***@host:3306/shop"
    )
    assert mask_passwords(f"mysql://host/shop?a=1&password={password}").endswith("1&password=***")


@pytest.mark.parametrize(
    "url", ["mysql://ann@host:3306/shop", "mysql://ann:***@host:3306/shop", "mysql://host:3306?a=1"]
)
def test_a_message_keeps_the_text_between_a_url_and_a_later_at_sign(url):
    message = f"Cannot read {url}: Access denied for user 'ann'@'host'."
    assert mask_message(message) == message
    assert "secret" not in mask_message(f"{message} mysql://bob:secret@host/shop")
