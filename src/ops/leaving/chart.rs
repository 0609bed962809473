//! `releases chart`: the chart that a release stores.
