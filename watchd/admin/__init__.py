"""Commands that set a project up or look it over: init, demo, doctor and import."""
