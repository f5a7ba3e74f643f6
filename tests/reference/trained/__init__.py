"""Makes tests/fixtures/trained-en.nemo and trained-hr.nemo from synthetic speech: `make trained-fixtures`."""
