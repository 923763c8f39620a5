"""Self-contained HTML reports. Each is a module, and a template that extends `frame.html`."""
