"""Development tools. They are not installed with mddbd."""
