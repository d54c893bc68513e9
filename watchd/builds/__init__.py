"""From a repository to a build: frozen sources, environments, build commands and their caches."""
