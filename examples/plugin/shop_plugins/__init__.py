"""One example of each kind of Reshelf plug-in."""
