"""The span processor, which follows the spans of a running application and judges its runs."""
