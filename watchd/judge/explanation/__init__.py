"""Says where a finding comes from, given what was seen of both sides."""
