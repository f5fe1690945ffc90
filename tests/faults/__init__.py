"""The tables that tests/test_faults.py runs, one module for each area. A module may have any of these:

TABLES      name: (inventory, rows) or (inventory, rows, playbook). A row is a fault, the parts of its one finding and,
            where that is not the fault's own id, the cause. With no fault, each table's fabric has to pass.
INCOMPLETE  the causes that make a run incomplete instead of failing it.
WARNINGS    the causes that leave it passing.
ALONE       rows of a check, a fault that it must see by itself, a tool that it cannot do without, and perhaps an
            inventory, which has a node called b.
ATTENDED    the checks that need a person's word or consent, and so have tests of their own instead.
"""
