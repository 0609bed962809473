//! Letting people in, and shutting them out.
