"""What users pass: checks, scaling, supervision and the rows that a fit works on."""
