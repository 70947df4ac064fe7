"""The databases that a store can stand on, behind one interface."""
