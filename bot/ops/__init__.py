"""What the people who operate Foureyes watch: health, metrics, traces and logs."""
