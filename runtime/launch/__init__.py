"""From a description of launches (a recipe) to a function that makes them (a plan)."""
