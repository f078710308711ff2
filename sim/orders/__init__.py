"""Pipeline schedules as data: who runs which pass, in what order. Time comes later."""
