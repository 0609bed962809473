//! Sums of times. A certificate or an annotation may name any year, and `+` panics at the end of the calendar.

use std::time::Duration;

use jiff::Timestamp;

/// Adds a duration to a time, saturating at the last time that there is.
pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Subtracts a duration from a time, saturating at the first time that there is.
pub fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_stop_at_the_ends_of_the_calendar() {
        let (second, epoch) = (Duration::from_secs(1), Timestamp::UNIX_EPOCH);
        assert_eq!([later(epoch, second).as_second(), earlier(epoch, second).as_second()], [1, -1]);
        assert_eq!([later(Timestamp::MAX, second), later(epoch, Duration::MAX)], [Timestamp::MAX; 2]);
        assert_eq!([earlier(Timestamp::MIN, second), earlier(epoch, Duration::MAX)], [Timestamp::MIN; 2]);
    }
}
