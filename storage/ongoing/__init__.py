"""Work and conversations in progress, stored so that another process can go on with them."""
