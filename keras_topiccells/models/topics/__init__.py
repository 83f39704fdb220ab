"""Topics to text, by MTA, TAT or TAV."""
