"""Running a user's code with no image build. A stack with no `code` never imports this package."""
