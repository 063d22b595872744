"""The former home of `rows_numbered`."""

from fastml._columns.ambiguity import rows_numbered as rows_numbered
