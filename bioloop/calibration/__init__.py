"""What a culture does when stimulated: the procedures that find out, and what they keep."""
